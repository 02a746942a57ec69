// The last row that starts at or before an entry. Whatever `starts` holds, the answer is a row, or 0.
INLINE index_t row_of_entry(__global const starts_stored* starts, const index_t rows, const index_t entry) {
  index_t low = 0, high = rows - 1;
  while (low < high) {
    const index_t middle = (low + high + 1) / 2;
    if (starts[middle] <= entry) low = middle;
    else high = middle - 1;
  }
  return low;
}

// If this holds for every row, each entry lies in exactly one.
INLINE bool is_sound_row(const long start, const long end, const index_t row, const index_t rows,
                         const index_t entries) {
  return 0 <= start && start <= end && end <= entries && (row > 0 || start == 0) && (row < rows - 1 || end == entries);
}
