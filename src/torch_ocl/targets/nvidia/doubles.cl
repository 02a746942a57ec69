{# Hopper's matrix units in float64: 16 x 4 times 4 x 8. Lane 4g + t gives rows g and g + 8 of a, and column g of b, at
   k = t. It keeps columns 2t and 2t + 1 of the same two rows of sums. #}
INLINE void multiply_doubles(double* upper, double* lower, const double2 a, const double b) {
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
               "{ %0, %1, %2, %3}, { %4, %5}, { %6}, { %0, %1, %2, %3};"
               : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1]) : "d"(a.x), "d"(a.y), "d"(b));
}
