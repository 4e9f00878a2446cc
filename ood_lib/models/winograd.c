/* F(4x4, 3x3) as in winograd.py, on blocks of tiles that stay in the processor's cache.
 *
 * Images are (N, side, side, channels), filters (3, 3, before, after). Both channel counts are
 * multiples of PANEL. A transform gives 36 planes, each a matrix: "plain" ones lie row by row, and
 * "packed" ones as panels of PANEL columns, the order in which multiply() reads and writes.
 */
#include <stddef.h>
#include <string.h>

enum { LANES = 8, PANEL = 16, ROWS = 4, BLOCK = 64, PLANES = 36 };
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef void transform(const vector *from, int step, vector *to);
typedef struct { float *data; long rows, columns; } planes;
typedef struct { float *data; long side, channels; } images;

#define INLINE static inline __attribute__((always_inline))
#define AT(address) (*(vector *)(address))
#define UNROLLED _Pragma("GCC unroll 36")
#define PARALLEL _Pragma("omp parallel for num_threads(threads)")

/* Padded, because a stride that is a power of two puts all planes in one set of the cache. */
INLINE long plane_size(planes p) { return p.rows * p.columns + PANEL; }
INLINE float *end_of(planes p) { return p.data + PLANES * plane_size(p); }
INLINE float *plain(planes p, long row, long column) { return p.data + row * p.columns + column; }
INLINE float *packed(planes p, long row, long column) {
  return p.data + (column / PANEL * p.rows + row) * PANEL + column % PANEL;
}

INLINE void tile_in(const vector *v, int s, vector *to) {
  vector a = v[4 * s] - 4 * v[2 * s], b = v[3 * s] - 4 * v[s];
  vector c = v[4 * s] - v[2 * s], d = 2 * (v[3 * s] - v[s]);
  to[0] = 4 * v[0] - 5 * v[2 * s] + v[4 * s], to[5] = 4 * v[s] - 5 * v[3 * s] + v[5 * s];
  to[1] = a + b, to[2] = a - b, to[3] = c + d, to[4] = c - d;
}

INLINE void tile_out(const vector *v, int s, vector *to) {
  vector a = v[s] + v[2 * s], b = v[s] - v[2 * s], c = v[3 * s] + v[4 * s], d = v[3 * s] - v[4 * s];
  to[0] = v[0] + a + c, to[1] = b + 2 * d, to[2] = a + 4 * c, to[3] = b + 8 * d + v[5 * s];
}

INLINE void tile_out_transposed(const vector *v, int s, vector *to) {
  vector a = v[0] + v[2 * s], b = v[s] + v[3 * s];
  vector c = v[0] + 4 * v[2 * s], d = 2 * v[s] + 8 * v[3 * s];
  to[0] = v[0], to[1] = a + b, to[2] = a - b, to[3] = c + d, to[4] = c - d, to[5] = v[3 * s];
}

INLINE void filter_in(const vector *v, int s, vector *to) {
  vector a = (v[0] + v[2 * s]) * (-1.f / 6), b = v[s] * (-1.f / 6);
  vector c = (v[0] + 4 * v[2 * s]) * (1.f / 24), d = v[s] * (1.f / 12);
  to[0] = v[0] * .25f, to[1] = a + b, to[2] = a - b, to[3] = c + d, to[4] = c - d, to[5] = v[2 * s];
}

INLINE void filter_in_transposed(const vector *v, int s, vector *to) {
  vector a = (v[s] + v[2 * s]) * (-1.f / 6), c = (v[3 * s] + v[4 * s]) * (1.f / 24);
  to[0] = v[0] * .25f + a + c, to[2] = a + 4 * c + v[5 * s];
  to[1] = (v[2 * s] - v[s]) * (1.f / 6) + (v[3 * s] - v[4 * s]) * (1.f / 12);
}

/* In place, from a square of side `before` to one of side `after`. */
INLINE void on_both_axes(transform *along, int before, int after, vector *square) {
  vector turned[PLANES];
  UNROLLED for (int i = 0; i < before; i++) along(square + i, before, turned + i * after);
  UNROLLED for (int i = 0; i < after; i++) along(turned + i, after, square + i * after);
}

INLINE void scatter(const vector *square, float *first, planes p) {
  UNROLLED for (int i = 0; i < PLANES; i++) AT(first + i * plane_size(p)) = square[i];
}

INLINE void gather(vector *square, float *first, planes p) {
  UNROLLED for (int i = 0; i < PLANES; i++) square[i] = AT(first + i * plane_size(p));
}

/* The pixels of a tile and of a margin around it; NULL past the image's edge. */
INLINE void pixels_of(images x, long tile, int margin, float **pixels) {
  long across = x.side / 4, width = 4 + 2 * margin;
  long top = tile / across % across * 4 - margin, left = tile % across * 4 - margin;
  float *image = x.data + tile / (across * across) * x.side * x.side * x.channels;
  for (long row = top; row < top + width; row++)
    for (long column = left; column < left + width; column++) {
      int inside = row >= 0 && row < x.side && column >= 0 && column < x.side;
      *pixels++ = inside ? image + (row * x.side + column) * x.channels : NULL;
    }
}

static void read_inputs(images x, long tile, planes p, long row) {
  float *pixels[36];
  vector square[PLANES];
  pixels_of(x, tile, 1, pixels);
  for (long c = 0; c < x.channels; c += LANES) {
    UNROLLED for (int i = 0; i < 36; i++) square[i] = pixels[i] ? AT(pixels[i] + c) : (vector){0};
    on_both_axes(tile_in, 6, 6, square);
    scatter(square, plain(p, row, c), p);
  }
}

static void read_gradients(images y, long tile, planes p, long row) {
  float *pixels[16];
  vector square[PLANES];
  pixels_of(y, tile, 0, pixels);
  for (long c = 0; c < y.channels; c += LANES) {
    UNROLLED for (int i = 0; i < 16; i++) square[i] = AT(pixels[i] + c);
    on_both_axes(tile_out_transposed, 4, 6, square);
    scatter(square, packed(p, row, c), p);
  }
}

static void write_outputs(images y, long tile, planes p, long row) {
  float *pixels[16];
  vector square[PLANES];
  pixels_of(y, tile, 0, pixels);
  for (long c = 0; c < y.channels; c += LANES) {
    gather(square, packed(p, row, c), p);
    on_both_axes(tile_out, 6, 4, square);
    UNROLLED for (int i = 0; i < 16; i++) AT(pixels[i] + c) = square[i];
  }
}

/* One plane of out = a b, or with `add` of out += a' b. Rows are rounded up to ROWS. */
INLINE void multiply(planes a, planes b, planes out, long plane, long rows, long depth, int add) {
  long row_step = add ? 1 : a.columns, depth_step = add ? a.columns : 1;
  for (long column = 0; column < out.columns; column += PANEL)
    for (long row = 0; row < rows; row += ROWS) {
      const float *left = a.data + plane * plane_size(a) + row * row_step;
      const vector *right = &AT(packed(b, 0, column) + plane * plane_size(b));
      vector *to = &AT(packed(out, row, column) + plane * plane_size(out)), sums[2 * ROWS];
      UNROLLED for (int i = 0; i < 2 * ROWS; i++) sums[i] = add ? to[i] : (vector){0};
      for (long k = 0; k < depth; k++, left += depth_step, right += 2) {
        UNROLLED for (int i = 0; i < 2 * ROWS; i++)
          sums[i] += left[i / 2 * row_step] * right[i % 2];
      }
      UNROLLED for (int i = 0; i < 2 * ROWS; i++) to[i] = sums[i];
    }
}

long scratch_size(long before, long after) {
  return PLANES * (before * after + BLOCK * (before + after) + 3 * PANEL);
}

void convolve(float *input, float *filter, float *output, float *scratch, long count, long side,
              long before, long after, long threads) {
  images x = {input, side, before}, y = {output, side, after};
  planes filters = {scratch, before, after}, inputs = {end_of(filters), BLOCK, before};
  planes products = {end_of(inputs), BLOCK, after};
  PARALLEL for (long column = 0; column < after; column += PANEL)
    for (long row = 0; row < before; row++)
      for (long c = column; c < column + PANEL; c += LANES) {
        vector square[PLANES];
        UNROLLED for (int i = 0; i < 9; i++)
          square[i] = AT(filter + (i * before + row) * after + c);
        on_both_axes(filter_in, 3, 6, square);
        scatter(square, packed(filters, row, c), filters);
      }
  for (long tiles = count * side * side / 16, first = 0; first < tiles; first += BLOCK) {
    long rows = tiles - first < BLOCK ? tiles - first : BLOCK;
    /* The rows that multiply() rounds up to repeat the last tile. */
    PARALLEL for (long t = 0; t < (rows + ROWS - 1) / ROWS * ROWS; t++)
      read_inputs(x, first + (t < rows ? t : rows - 1), inputs, t);
    PARALLEL for (long p = 0; p < PLANES; p++)
      multiply(inputs, filters, products, p, rows, before, 0);
    PARALLEL for (long t = 0; t < rows; t++) write_outputs(y, first + t, products, t);
  }
}

void filter_gradient(float *input, float *gradient, float *filter, float *scratch, long count,
                     long side, long before, long after, long threads) {
  images x = {input, side, before}, y = {gradient, side, after};
  planes sums = {scratch, before, after}, inputs = {end_of(sums), BLOCK, before};
  planes gradients = {end_of(inputs), BLOCK, after};
  memset(sums.data, 0, PLANES * plane_size(sums) * sizeof(float));
  for (long tiles = count * side * side / 16, first = 0; first < tiles; first += BLOCK) {
    long rows = tiles - first < BLOCK ? tiles - first : BLOCK;
    PARALLEL for (long t = 0; t < rows; t++) {
      read_inputs(x, first + t, inputs, t);
      read_gradients(y, first + t, gradients, t);
    }
    PARALLEL for (long p = 0; p < PLANES; p++)
      multiply(inputs, gradients, sums, p, before, rows, 1);
  }
  PARALLEL for (long column = 0; column < after; column += PANEL)
    for (long row = 0; row < before; row++)
      for (long c = column; c < column + PANEL; c += LANES) {
        vector square[PLANES];
        gather(square, packed(sums, row, c), sums);
        on_both_axes(filter_in_transposed, 6, 3, square);
        UNROLLED for (int i = 0; i < 9; i++)
          AT(filter + (i * before + row) * after + c) = square[i];
      }
}
