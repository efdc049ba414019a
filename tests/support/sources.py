"""CUDA text that several files of tests compile."""

ALL_KINDS = """\
namespace geo {
/// How to mix.
enum class Mode { Add, name = 5 };
struct Shift { float by; Mode mode; };
__constant__ Shift shift;
constexpr double BIG = 1e300;
__global__ void move(Shift s, float* y) { y[0] = s.by + shift.by; }
}
template <class T> __global__ void fill(T* y) {}
template <class T> __global__ void idle(T* y) {}
"""
