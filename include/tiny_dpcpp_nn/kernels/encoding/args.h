// What the host passes to the encoding kernels. Each matrix starts at the launch's first row and at
// the first column that the launch concerns.
#pragma once

#include "tiny_dpcpp_nn/encoding_kinds.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels {

using mlp::WordColumns;

constexpr int kEncodingThreads = 256;

// The columns that a thread writes with one instruction.
constexpr int kStoreRun = 4;

struct InputAxes {
  InputAxis at[kMaxAxes];
};

// The fields of an EncodingPart that a formula reads.
struct FormulaSettings {
  int count;
  float scale;
  float offset;
};

// For the encodings that have no parameters.
struct FormulaArgs {
  Matrix x;
  Matrix v;
  Matrix y;  // the features, or their gradient dy
  Matrix dy_tangent;
  Matrix dx;
  int n_rows;
  int n_inputs;
  int n_outputs;
  EncodingKind kind;
  FormulaSettings settings;
  InputAxes axes;  // of spherical harmonics
  int add_to_dx;
};

// A GridLevel, prepared for indexing with no division.
struct alignas(16) Level {
  Index first_entry;
  float scale;
  unsigned n_entries;
  unsigned reciprocal;  // (2^32 - 1) / n_entries, or 0 if the level is hashed
  unsigned factors[3];  // of the coordinates after the first: primes or strides
};

constexpr int kMaxLevels = 16;  // of one launch

struct Levels {
  Level at[kMaxLevels];
};

// A grid kernel's constants.
struct GridShape {
  int interpolation;
  int first_order;   // whether the function has the term <dy, f(x)>
  int second_order;  // whether it has the term <dy_tangent, J v>; in forward, whether y is J v
  int aligned;       // whether the table's entries can be loaded as vectors
  int mapped;        // whether the coordinates come from GridArgs::axes
  int keeps_slopes;  // whether forward writes GridArgs::slopes
  int slope_type;    // a DType
  int table_type;    // likewise: float32, or that of a 16-bit copy
  int writes_words;  // whether forward writes WordColumns, and not y
  int reads_lines;   // whether the rows will read about all of the table, so whole lines pay
};

// See grid_slopes.h.
constexpr int slope_pairs(int n_dims, int n_features) { return (n_dims * n_features + 1) / 2; }

struct KeptSlopes {
  char* pairs;   // from the launch's first level and row on; aligned to a pair
  Index n_rows;  // of the whole call
};

struct GridArgs {
  Levels levels;
  InputAxes axes;
  int n_levels;    // that are active
  int n_features;  // of a level
  int n_rows;
  const void* table;
  Matrix x;
  Matrix v;
  Matrix y;  // the features, or their gradient dy
  Matrix dy_tangent;
  KeptSlopes slopes;
};

// A launch takes the rows through several passes of levels in turn, each by its own work-groups.
struct GridForwardArgs {
  GridArgs grid;
  unsigned long long first_levels;  // four bits for each pass
  unsigned long long last_levels;
  int groups_per_pass;
  WordColumns features;
};

struct GridInputGradientArgs {
  GridArgs grid;
  Matrix dx;
  int add_to_dx;
};

struct GridFromSlopesArgs {
  GridArgs grid;
  Matrix dx;
  int add_to_dx;
  int n_columns;  // those of inactive levels too
};

// Sums in 64-bit fixed point, whose unit follows from the largest term.
struct FixedPointSums {
  long long* sums;    // null while `largest` is being found
  unsigned* largest;  // the bits of the largest finite magnitude
  int headroom;       // no sum has more than 2^headroom terms
};

struct GridScatterArgs {
  GridArgs grid;
  float* gradient;
  FixedPointSums fixed_point;
  int rows_per_thread;
  const int* n_summed;  // may be null; the first levels that GridLocalScatter has dealt with
};

struct FixedPointArgs {
  FixedPointSums fixed_point;
  float* gradient;
  Index n;
};

// For the kernels that hold a level in local memory, one 32-bit word for each entry. A level has
// one such column or several, and a work-group takes one column through a range of rows.
struct GridLocalArgs {
  GridArgs grid;
  int columns_per_level;
  int rows_per_group;
};

struct GridLocalForwardArgs {
  GridLocalArgs local;
  WordColumns features;
};

struct GridLocalScatterArgs {
  GridLocalArgs local;
  float* gradient;
  int* n_summed;  // if not null, receives the number of levels, or 0 for rows along rays
  float finest_scale;
};

constexpr int kWordsPerThread = 4;  // of WordsToRows

struct WordsToRowsArgs {
  WordColumns features;
  Matrix y;
  int n_rows;
};

// A part inside a network's kernel, whose compiler knows all of this. Adjacent grids are one part,
// which has only a kind and columns.
struct FusedPart {
  int kind;
  int first_column, end_column;
  int count;
  int granule;  // 1, 2 or 4: from a multiple of it on, this many columns share their input
  int scale_bits, offset_bits;
  int inputs[3];  // a formula's first, or all of the harmonics'
};

struct FusedShape {
  int n_inputs;
  int keeps_all;  // whether forward stores the tiles that hold no grid's features too
  int has_dx;
  int adds_to_dx;
  int n_tiles;
  int reads_words;       // whether a grid's features are words, and not in x
  int keeps_grids;       // whether forward then stores them in x
  int prefetches_words;  // which pays if they are too many to stay in the cache
};

// A grid that a network's forward kernel looks up itself.
struct TableLayout {
  int n_dims, n_features;
  int first_column, end_column;
  int hashed;  // a bit for each level
  int n_sets;  // of 16 rows, that a sub-group takes through the levels together

  // Its features wait in local memory as whole runs of columns.
  TDNN_ANYWHERE int first_run() const { return first_column / kStoreRun; }
  TDNN_ANYWHERE int set_bytes() const {
    return ((end_column - 1) / kStoreRun + 1 - first_run()) * kStoreRun * 16 * 2;
  }
};

// What describes an encoding to a kernel that is built ahead of time: its specialisation constants
// from kFirstEncodingConstant on. All are 0 for a network with no encoding.
constexpr int kFirstEncodingConstant = 32;
constexpr int kSpecializedSlots = 6;

struct SpecializedEncoding {
  FusedShape shape;
  FusedPart parts[kSpecializedSlots];  // the first is for spherical harmonics alone
};

constexpr int kCastRun = 4;  // the parameters of one thread of CastTable

struct CastTableArgs {
  const float* table;
  Matrix cast;  // one row
  int n_params;
};

}  // namespace tdnn::kernels
