// Takes a block of rows through all parts of an encoding.
#pragma once

#include "cpu/simd/fixed_encodings.h"
#include "cpu/simd/grid.h"
#include "cpu/simd/harmonics.h"

namespace tdnn::cpu::TDNN_ISA {

inline void encode_fixed(const Part& part, const PartTiles& t) {
  switch (part.kind) {
    case EncodingKind::constant:
      if (t.y) fill_tile(t.y, part.count, t.n_rows, t.v ? 0 : part.offset);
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

inline void encode(const EncodingJob& job, Rows rows, float* records) {
  const Record& layout = job.record;
  const auto for_each_record = [&](auto visit) {
    float* record = records;
    for (Index row = rows.begin; row < rows.end; row += kTileRows, record += layout.size) {
      visit(record, row, rows_in_tile(row, rows.end));
    }
  };

  for_each_record([&](float* record, Index row, int n_rows) {
    const auto read = [&](const Matrix& matrix, int n_columns, Index tile) {
      if (tile >= 0) load_tile(matrix, row, n_rows, n_columns, record + tile);
    };
    read(job.x, job.n_inputs, layout.x);
    read(job.v, job.n_inputs, layout.v);
    read(job.dy, job.n_outputs, layout.dy);
    read(job.dy_first_order, job.n_outputs, layout.dy_first_order);
    if (layout.dx >= 0) fill_tile(record + layout.dx, job.n_inputs, n_rows, 0);
  });
  if (layout.y < 0 && layout.dx < 0) return;

  for (const Part* part = job.parts; part < job.parts + job.n_parts; ++part) {
    if (part->kind == EncodingKind::grid) {
      for (int level = 0; level < part->n_levels; ++level) {
        encode_level(job, *part, level, rows.end - rows.begin, records);
      }
      continue;
    }
    for_each_record([&](float* record, Index, int n_rows) {
      encode_fixed(*part,
                   part_tiles(layout, record, part->first_input, part->first_output, n_rows));
    });
  }

  for_each_record([&](float* record, Index row, int n_rows) {
    if (layout.y >= 0) store_tile(record + layout.y, n_rows, job.n_outputs, job.y, row);
    if (layout.dx >= 0) store_tile(record + layout.dx, n_rows, job.n_inputs, job.dx, row);
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
