// Takes a block of rows through all parts of an encoding.
#pragma once

#include "cpu/simd/fixed_encodings.h"
#include "cpu/simd/grid.h"
#include "cpu/simd/harmonics.h"

namespace tdnn::cpu::TDNN_ISA {

inline void encode_fixed(const Part& part, const PartTiles& t) {
  switch (part.kind) {
    case EncodingKind::constant:
      if (t.y) fill_tile(t.y, part.count, t.n_rows, t.v ? 0 : part.offset, t.pitch);
      return;
    case EncodingKind::identity: return encode_identity(part, t);
    case EncodingKind::frequency: return encode_frequency(part, t);
    case EncodingKind::triangle_wave: return encode_triangle_wave(part, t);
    case EncodingKind::one_blob: return encode_one_blob(part, t);
    case EncodingKind::spherical_harmonics:
      return t.y ? encode_harmonics<false>(part.count, t) : encode_harmonics<true>(part.count, t);
    case EncodingKind::grid: return;
  }
}

inline void encode(const EncodingJob& job, Rows rows, Sheet sheet) {
  const SheetLayout& layout = job.layout;
  const auto tile = [&](int first_line, Index row) {
    return sheet.data + first_line * sheet.pitch + (row - rows.begin);
  };

  for_each_tile(rows, [&](Index row, int n_rows) {
    const auto read = [&](const Matrix& matrix, int n_columns, int first) {
      if (first >= 0) load_tile(matrix, row, n_rows, n_columns, tile(first, row), sheet.pitch);
    };
    read(job.x, job.n_inputs, layout.x);
    read(job.v, job.n_inputs, layout.v);
    read(job.dy, job.n_outputs, layout.dy);
    read(job.dy_first_order, job.n_outputs, layout.dy_first_order);
    if (layout.dx >= 0) fill_tile(tile(layout.dx, row), job.n_inputs, n_rows, 0, sheet.pitch);
  });
  if (layout.y < 0 && layout.dx < 0) return;

  for (const Part* part = job.parts; part < job.parts + job.n_parts; ++part) {
    if (part->kind == EncodingKind::grid) {
      for (int level = 0; level < part->n_levels; ++level) {
        encode_level(job, *part, level, rows.end - rows.begin, sheet);
      }
      continue;
    }
    for_each_tile({0, rows.end - rows.begin}, [&](Index row, int n_rows) {
      encode_fixed(*part,
                   part_tiles(layout, sheet, part->first_input, part->first_output, row, n_rows));
    });
  }

  for_each_tile(rows, [&](Index row, int n_rows) {
    const auto write = [&](const Matrix& matrix, int n_columns, int first) {
      if (first >= 0) store_tile(tile(first, row), n_rows, n_columns, matrix, row, sheet.pitch);
    };
    write(job.y, job.n_outputs, layout.y);
    write(job.dx, job.n_inputs, layout.dx);
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
