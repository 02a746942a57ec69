{# Samplers that draw until they accept. Each attempt succeeds more often than not, so TRIES is never reached. #}
#define TRIES 100
#define PI REAL(3.14159265358979323846)

typedef struct { philox_t philox; ulong subsequence; uint draws; } stream_t;

// Four numbers in (0, 1).
INLINE {{ compute | c_type }}4 next_uniforms(stream_t* stream) {
  const uint4 words = philox_words(stream->philox, stream->subsequence, stream->draws++);
  return {{ "(convert_double4(words) + 0.5) * 0x1p-32" if is_double else "(convert_float4(words >> 9) + 0.5f) * 0x1p-23f" }};
}

// Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
INLINE T gamma_sample(stream_t* stream, const T shape) {
  if (!(shape > 0)) return shape == 0 ? 0 : NAN;
  const T boost = shape < 1 ? pow(next_uniforms(stream).x, 1 / shape) : 1;
  const T d = (shape < 1 ? shape + 1 : shape) - REAL(0.33333333333333333);
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const {{ compute | c_type }}4 u = next_uniforms(stream);
    const T normal = sqrt(-2 * log(u.x)) * cos(2 * PI * u.y);
    const T t = normal / sqrt(9 * d);
    const T growth = t * (3 + t * (3 + t));  // (1 + t)^3 - 1
    if (t > -1 && log(u.z) < normal * normal / 2 + d * (3 * log1p(t) - growth)) return boost * d * (1 + t) * (1 + t) * (1 + t);
  }
  return boost * d;
}

// log(k!) less Stirling's approximation of it, for k >= 1.
INLINE T stirling_error(const T k) {
  if (k < 8) return lgamma(k + 1) - (k * log(k) - k + log(2 * PI * k) / 2);
  return (1 - 1 / (30 * k * k)) / (12 * k);
}

// The log of a Poisson probability, in a form that does not cancel for large rates.
INLINE T log_poisson(const T k, const T rate) {
  if (k == 0) return -rate;
  return (k - rate) - k * log1p((k - rate) / rate) - log(2 * PI * k) / 2 - stirling_error(k);
}

// Inversion for small rates, then Hörmann, "The transformed rejection method for generating Poisson random
// variables", 1993.
INLINE T poisson_sample(stream_t* stream, const T rate) {
  if (rate < 10) {
    T left = next_uniforms(stream).x;
    T k = 0;
    for (T mass = exp(-rate); left > mass && mass > REAL(1e-10); mass *= rate / k) {
      left -= mass;
      k += 1;
    }
    return k;
  }
  const T b = REAL(0.931) + REAL(2.53) * sqrt(rate);
  const T a = REAL(-0.059) + REAL(0.02483) * b;
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const {{ compute | c_type }}4 draws = next_uniforms(stream);
    const T u = draws.x - REAL(0.5);
    const T edge = REAL(0.5) - fabs(u);
    const T k = floor((2 * a / edge + b) * u + rate + REAL(0.43));
    const T height = draws.y * (REAL(1.1239) + REAL(1.1328) / (b - REAL(3.4))) / (a / (edge * edge) + b);
    if (k >= 0 && log(height) <= log_poisson(k, rate)) return k;
  }
  return floor(rate);
}

// Up to a constant: a binomial is a pair of Poisson counts with a fixed sum.
INLINE T log_binomial(const T k, const T trials, const T chance) {
  return log_poisson(k, trials * chance) + log_poisson(trials - k, trials * (1 - chance));
}

// For a chance up to a half. Inversion for small means, then Hörmann, "The generation of binomial random variates", 1993.
INLINE T rarer_outcomes(stream_t* stream, const T trials, const T chance) {
  if (trials * chance < 10) {
    T left = next_uniforms(stream).x;
    T k = 0;
    T mass = exp(trials * log1p(-chance));
    while (left > mass && mass > REAL(1e-10) && k + 1 <= trials) {
      left -= mass;
      mass *= (trials - k) / (k + 1) * chance / (1 - chance);
      k += 1;
    }
    return k;
  }
  const T deviation = sqrt(trials * chance * (1 - chance));
  const T b = REAL(1.15) + REAL(2.53) * deviation;
  const T a = REAL(-0.0873) + REAL(0.0248) * b + REAL(0.01) * chance;
  const T mode = floor((trials + 1) * chance);
  const T log_peak = log_binomial(mode, trials, chance);
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const {{ compute | c_type }}4 draws = next_uniforms(stream);
    const T u = draws.x - REAL(0.5);
    const T edge = REAL(0.5) - fabs(u);
    const T k = floor((2 * a / edge + b) * u + trials * chance + REAL(0.5));
    const T height = draws.y * (REAL(2.83) + REAL(5.1) / b) * deviation / (a / (edge * edge) + b);
    if (k >= 0 && k <= trials && log(height) <= log_binomial(k, trials, chance) - log_peak) return k;
  }
  return mode;
}

INLINE T binomial_sample(stream_t* stream, const T trials, const T chance) {
  if (trials <= 0 || chance <= 0) return 0;
  if (chance >= 1) return trials;
  const T rarer = rarer_outcomes(stream, trials, chance > REAL(0.5) ? 1 - chance : chance);
  return chance > REAL(0.5) ? trials - rarer : rarer;
}
