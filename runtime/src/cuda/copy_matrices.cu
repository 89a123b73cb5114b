// Repacks, mirrors or clears matrices, where a library cannot take or leave them as the program wants.

struct offlow_strided {
    unsigned* data;
    long long extents[3], strides[3];

    __device__ unsigned* at(long long batch, long long row, long long column, int words) const {
        return data + (batch * strides[0] + row * strides[1] + column * strides[2]) * words;
    }
};

// An element is `words` words of 32 bits. With no source, it writes zeros. A `part` of 0 is the whole.
extern "C" __global__ void offlow_copy_matrices(offlow_strided to, offlow_strided from, int words, int part) {
    const int above = 1, below = 2;
    const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= to.extents[1]) return;
    for (long long batch = blockIdx.z; batch < to.extents[0]; batch += gridDim.z) {
        for (long long column = blockIdx.y * blockDim.y + threadIdx.y; column < to.extents[2];
             column += gridDim.y * blockDim.y) {
            if ((part == above && row >= column) || (part == below && row <= column)) continue;
            for (int word = 0; word < words; ++word) {
                to.at(batch, row, column, words)[word] = from.data ? from.at(batch, row, column, words)[word] : 0;
            }
        }
    }
}
