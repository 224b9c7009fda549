// Takes a block of rows through all parts of an encoding.
#pragma once

#include "cpu/simd/formulas.h"
#include "cpu/simd/grid.h"
#include "cpu/simd/harmonics.h"

namespace tdnn::cpu::TDNN_ISA {

// Any part but a grid.
inline void encode_tile(const Part& part, const PartTiles& t) {
  if (part.kind == EncodingKind::spherical_harmonics) return encode_harmonics(part.count, t);
  if (part.kind != EncodingKind::constant) return encode_formula(part, t);
  if (t.y) fill_tile({t.y, t.pitch}, part.count, t.n_rows, t.v ? 0 : part.offset);
}

// Calls visit(axis, offset of its input, its own offset) for each vector of a tile of x, v or dx.
template <class Visit>
TDNN_INLINE void for_each_axis(const EncodingJob& job, Index pitch, int n_rows, Visit visit) {
  for (int a = 0; a < job.n_axes; ++a) {
    const InputAxis axis = job.axes[a];
    for (int i = 0; i < n_rows; i += kLanes) {
      visit(axis, axis.input * pitch + i, (job.n_inputs + a) * pitch + i);
    }
  }
}

inline void encode(const EncodingJob& job, Rows rows, Lines sheet) {
  const SheetLayout& layout = job.layout;
  const auto tile = [&](int first_line, Index row) {
    return sheet.data + first_line * sheet.pitch + (row - rows.begin);
  };

  for_each_tile(rows, [&](Index row, int n_rows) {
    const auto read = [&](const Matrix& matrix, int n_columns, int first) {
      if (first >= 0) load_tile(matrix, row, n_rows, n_columns, {tile(first, row), sheet.pitch});
    };
    read(job.x, job.n_inputs, layout.x);
    read(job.v, job.n_inputs, layout.v);
    read(job.dy, job.n_outputs, layout.dy);
    read(job.dy_first_order, job.n_outputs, layout.dy_first_order);
    const PartTiles t = part_tiles(layout, sheet, 0, 0, row - rows.begin, n_rows);
    for_each_axis(job, sheet.pitch, n_rows, [&](InputAxis axis, Index input, Index own) {
      store(tile(layout.x, row) + own, (load(t.x + input) - axis.low) * axis.factor);
      if (t.v) store(tile(layout.v, row) + own, load(t.v + input) * axis.factor);
    });
    if (t.dx) fill_tile({t.dx, t.pitch}, job.n_inputs + job.n_axes, n_rows, 0);
  });
  if (layout.y < 0 && layout.dx < 0) return;

  for (const Part* part = job.parts; part < job.parts + job.n_parts; ++part) {
    if (part->kind == EncodingKind::grid) {
      for (int level = 0; level < part->n_active_levels; ++level) {
        encode_level(job, *part, level, rows.end - rows.begin, sheet);
      }
      const int n_active = part->n_active_levels * part->count;
      for (int i = n_active; layout.y >= 0 && i < part->n_levels * part->count; ++i) {
        fill_tile({tile(layout.y + part->first_output + i, rows.begin), sheet.pitch}, 1,
                  int(rows.end - rows.begin), 0);
      }
      continue;
    }
    for_each_tile({0, rows.end - rows.begin}, [&](Index row, int n_rows) {
      encode_tile(*part,
                  part_tiles(layout, sheet, part->first_input, part->first_output, row, n_rows));
    });
  }

  for_each_tile(rows, [&](Index row, int n_rows) {
    const auto write = [&](const Matrix& matrix, int n_columns, int first) {
      if (first >= 0) store_tile({tile(first, row), sheet.pitch}, n_rows, n_columns, matrix, row);
    };
    if (layout.dx >= 0) {
      float* dx = tile(layout.dx, row);
      for_each_axis(job, sheet.pitch, n_rows, [&](InputAxis axis, Index input, Index own) {
        add_to(dx + input, load(dx + own) * axis.factor);
      });
    }
    write(job.y, job.n_outputs, layout.y);
    write(job.dx, job.n_inputs, layout.dx);
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
