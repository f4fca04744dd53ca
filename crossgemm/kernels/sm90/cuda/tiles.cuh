// Which tile a block computes. A band is the tokens of one cluster's tile.

constexpr int BAND = BLOCK_M * CLUSTER_M;

struct Tile {
  int token, feature, expert;
  int end;                     // of the tokens to store
  int own_token, own_feature;  // where it would begin, had it not stepped back
};

template <class Combine>
DEVICE int scan_earlier_lanes(int value, Combine combine) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(~0u, value, distance);
    if (lane >= distance) value = combine(value, earlier);
  }
  value = __shfl_up_sync(~0u, value, 1);
  return lane ? value : 0;
}

// One warp notes each expert's first row and first band. Any offsets are safe.
DEVICE void read_routing(const Arguments& args) {
  constexpr int EACH = EXPERT_SLOTS ? EXPERT_SLOTS / 32 : 1;
  const int first = threadIdx.x % 32 * EACH;
  int ends[EACH], last = 0;
  UNROLL for (int i = 0; i < EACH; ++i)
    ends[i] = first + i < args.experts ? args.offsets[first + i] : 0;
  UNROLL for (int i = 0; i < EACH; ++i) ends[i] = last = max(last, min(ends[i], args.m));
  const int start = scan_earlier_lanes(last, [](int a, int b) { return max(a, b); });

  int band_ends[EACH], bands = 0;
  UNROLL for (int i = 0; i < EACH; ++i) {
    ends[i] = max(ends[i], start);
    band_ends[i] = bands += (u32(ends[i] - (i ? ends[i - 1] : start)) + BAND - 1) / BAND;
  }
  const int first_band = scan_earlier_lanes(bands, [](int a, int b) { return a + b; });
  if (first == 0) shared_at<int>(AT_ROW_STARTS) = shared_at<int>(AT_BAND_STARTS) = 0;
  UNROLL for (int i = 0; i < EACH; ++i) {
    shared_at<int>(AT_ROW_STARTS + 4 * (first + i + 1)) = ends[i];
    shared_at<int>(AT_BAND_STARTS + 4 * (first + i + 1)) = first_band + band_ends[i];
  }
}

DEVICE int row_start(int expert) { return shared_at<int>(AT_ROW_STARTS + 4 * expert); }
DEVICE int band_start(int expert) { return shared_at<int>(AT_BAND_STARTS + 4 * expert); }

DEVICE int count_tiles(const Arguments& args) {
  return EXPERT_SLOTS ? band_start(EXPERT_SLOTS) * args.tiles_n : args.tiles;
}

// `group` bands are walked together, so that the tiles in flight share operands in the cache.
DEVICE Tile locate(const Arguments& args, const Place& place, u32 number) {
  int expert = 0, start = 0, end = args.m, bands = args.tiles_m;
  if (EXPERT_SLOTS) {
    const int band = number / args.tiles_n;
    UNROLL for (int stride = EXPERT_SLOTS / 2; stride > 0; stride /= 2)
      if (band_start(expert + stride) <= band) expert += stride;
    start = row_start(expert), end = row_start(expert + 1);
    bands = band_start(expert + 1) - band_start(expert);
    number -= band_start(expert) * args.tiles_n;
  }
  const u32 first_band = number / u32(args.group * args.tiles_n) * args.group;
  const u32 height = clamp(bands - int(first_band), 1, args.group);
  const u32 within = number - first_band * args.tiles_n;
  const int token = start + (first_band + within % height) * BAND + place.m * BLOCK_M;
  const int feature = (within / height * CLUSTER_N + place.n) * BLOCK_N;

  // A block that hangs over the edge still loads for its neighbours, and stores nothing.
  if (token >= end || feature >= args.n) end = 0;
  // TMA is slow to fill rows past an edge, so a ragged tile steps back and repeats some results.
  const int last_token = EXPERT_SLOTS ? token : args.m - args.token_box_rows;
  return {min(token, last_token), min(feature, args.last_feature), expert, end, token, feature};
}
