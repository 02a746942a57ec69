{# Samplers that draw until they accept. Each attempt succeeds more often than not, so TRIES is never reached. #}
#define TRIES 100

typedef struct { STRUCT_START philox_t philox; ulong subsequence; uint draws; } stream_t;

// The low halves come from the other end of the subsequences, which no element has.
INLINE ulong4 next_words(stream_t* stream) {
  const uint draw = stream->draws++;
  const uint4 high = philox_words(stream->philox, stream->subsequence, draw);
  return convert_ulong4(high) << 32 | convert_ulong4(philox_words(stream->philox, ~stream->subsequence, draw));
}

// log(1 + x) - x, which cancels for a small x unless it comes from the series of 2 atanh(s).
INLINE T log1p_excess(const T x) {
  if (fabs(x) > 0.1f) return log1p(x) - x;
  const T s = x / (2 + x);
  T series = 0;
  UNROLL for (int odd = 13; odd > 1; odd -= 2) series = series * s * s + (T)1 / odd;
  return s * (2 * s * s * series - x);
}

// Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
INLINE T gamma_sample(stream_t* stream, const T shape) {
  if (!(shape > 0)) return shape == 0 ? 0 : NAN;
  const T boost = shape < 1 ? exp(-exponential(~next_words(stream).x) / shape) : 1;
  const T d = (shape < 1 ? shape + 1 : shape) - REAL(0.33333333333333333);
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const ulong4 words = next_words(stream);
    const T normal = -normal_pair(~words.x, words.y).y;
    const T t = normal / sqrt(9 * d);
    if (t > -1 && -exponential(~words.z) < normal * normal / 2 + d * (3 * log1p_excess(t) - t * t * (3 + t))) {
      return boost * (t > -0.1f ? d + d * t * (3 + t * (3 + t)) : d * (1 + t) * (1 + t) * (1 + t));
    }
  }
  return boost * d;
}

// Inverts the distribution of a count with a mean below 10. `mass` is the probability of 0, and that of k + 1 is that
// of k times (growth - k * decline) / (k + 1).
INLINE T small_count(const ulong word, T mass, const T growth, const T decline, const T most) {
  #define RATIO(k) ((growth - (k) * decline) / ((k) + 1))
  const T beyond = fraction(~word);
  T k = 0;
  if (beyond > 0x1p-6f) {
    for (T left = fraction(word); left > mass && k + 1 <= most; k += 1) {
      left -= mass;
      mass *= RATIO(k);
    }
    return k;
  }
  // Subtracting from 1 would round the tail away, so it is summed from where it no longer counts.
  const T negligible = beyond * {{ "0x1p-53f" if is_double else "0x1p-24f" }};
  for (; k + 1 <= most && mass * RATIO(k) > negligible; k += 1) mass *= RATIO(k);
  for (T tail = mass; k > 0 && tail < beyond; tail += mass) {
    k -= 1;
    mass /= RATIO(k);
  }
  return k;
}

// log(k!) less Stirling's approximation of it, for k >= 1.
INLINE T stirling_error(const T k) {
  if (k < 8) return lgamma(k + 1) - (k * log(k) - k + log(2 * PI * k) / 2);
  return (1 - 1 / (30 * k * k)) / (12 * k);
}

// The log of a Poisson probability, in a form that does not cancel for large rates. `gap` is k - rate, unrounded.
INLINE T log_poisson(const T k, const T gap, const T rate) {
  if (k == 0) return -rate;
  const T share = gap / rate;
  const T deviance = fabs(share) < 0.5f ? gap * share + k * log1p_excess(share) : k * log(k / rate) - gap;
  return -deviance - log(2 * PI * k) / 2 - stirling_error(k);
}

// Inversion for small rates, then Hörmann, "The transformed rejection method for generating Poisson random
// variables", 1993. A candidate is counted from the rate's whole part, which would round its fraction away.
INLINE T poisson_sample(stream_t* stream, const T rate) {
  if (!(rate >= 0)) return NAN;
  if (rate < 10) return small_count(next_words(stream).x, exp(-rate), rate, 0, INFINITY);
  const T b = REAL(0.931) + REAL(2.53) * sqrt(rate);
  const T a = REAL(-0.059) + REAL(0.02483) * b;
  const T whole = floor(rate);
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const ulong4 words = next_words(stream);
    const T edge = MIN(fraction(words.x), fraction(~words.x));
    const T step = floor((2 * a / edge + b) * centred(words.x) + (rate - whole) + REAL(0.43));
    const T k = whole + step;
    const T height = fraction(words.y) * (REAL(1.1239) + REAL(1.1328) / (b - REAL(3.4))) / (a / (edge * edge) + b);
    if (k >= 0 && height > 0 && log(height) <= log_poisson(k, step - (rate - whole), rate)) return k;
  }
  return whole;
}

// Up to a constant: a binomial is a pair of Poisson counts with a fixed sum.
INLINE T log_binomial(const T k, const T gap, const T trials, const T chance) {
  return log_poisson(k, gap, trials * chance) + log_poisson(trials - k, -gap, trials * (1 - chance));
}

// For a chance up to a half. Inversion for small means, then Hörmann, "The generation of binomial random variates",
// 1993.
INLINE T rarer_outcomes(stream_t* stream, const T trials, const T chance) {
  if (trials * chance < 10) {
    const T odds = chance / (1 - chance);
    return small_count(next_words(stream).x, exp(trials * log1p(-chance)), trials * odds, odds, trials);
  }
  const T deviation = sqrt(trials * chance * (1 - chance));
  const T b = REAL(1.15) + REAL(2.53) * deviation;
  const T a = REAL(-0.0873) + REAL(0.0248) * b + REAL(0.01) * chance;
  const T whole = floor(trials * chance);
  const T rest = fma(trials, chance, -whole);
  const T to_mode = floor(rest + chance);
  const T log_peak = log_binomial(whole + to_mode, to_mode - rest, trials, chance);
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const ulong4 words = next_words(stream);
    const T edge = MIN(fraction(words.x), fraction(~words.x));
    const T step = floor((2 * a / edge + b) * centred(words.x) + rest + REAL(0.5));
    const T k = whole + step;
    const T height = fraction(words.y) * (REAL(2.83) + REAL(5.1) / b) * deviation / (a / (edge * edge) + b);
    if (!(k >= 0 && k <= trials && height > 0)) continue;
    if (log(height) <= log_binomial(k, step - rest, trials, chance) - log_peak) return k;
  }
  return whole + to_mode;
}

INLINE T binomial_sample(stream_t* stream, const T trials, const T chance) {
  if (trials <= 0 || chance <= 0) return 0;
  if (chance >= 1) return trials;
  const T rarer = rarer_outcomes(stream, trials, chance > REAL(0.5) ? 1 - chance : chance);
  return chance > REAL(0.5) ? trials - rarer : rarer;
}
