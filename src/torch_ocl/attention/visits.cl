// A block's states, as in flex.py. A tile that straddles blocks of different states is MIXED.
#define SKIPPED 0
#define PARTIAL 1
#define FULL 2
#define MIXED 3

// A visit is a tile's first row, with its state and a mark for the last of a list in the low bits.
#define VISIT_STATE(visit) ((visit) & 3)
#define LAST_VISIT 4
#define VISIT_TILE(visit) ((visit) & ~7)
