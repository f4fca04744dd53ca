"""The words of an error message that a saved file may hold. None can name a person or a project."""

_ENGLISH = """
a about above after again against all allow allowed along already also an and another any are as at
be because been before being below between both but by call called calling can cannot could did do
does done due during each either else enough equal every exactly except expect expected few find
first for found from get given got greater had has have high if in inner instead into is it its
large larger last leading least less long longer low many may more most much must need needed needs
neither no non none nor not now of off on once one only open or other out outer over per please
provided range received requested require required requires same second should since small smaller
so still such than that the their then there these this three to too trailing tried try two under
unless up use used using was we were when where which while with within without would yet
"""
_FAULTS = """
abort aborted access accessed assert assertion available bad bounds busy closed corrupted deadlock
defined denied detected disabled enabled encountered error exceed exceeded exceeds exception
execution exist exists exit exited fail failed failure false fatal fault full illegal implemented
incompatible inconsistent incorrect installed insufficient internal interrupted invalid limit limits
loaded match matches misaligned mismatch missing occurred overflow permission permitted refused
support supported supports timed timeout true unable unavailable undefined unexpected unknown
unrecognized unspecified unsupported wrong
"""
_PROGRAMS = """
active address alloc allocate allocated argument arguments array attribute bool build cache callable
check code compilation compile compiled compiler config configuration constexpr convert create data
dict directory division driver drivers file float function host image import index indices
initialized input inputs instruction int integer item iterable key keyword length library list load
method module name named number object operand operands operation operator option output outputs
parameter passmanager pointer positional power prepare ptr read result return returned run runtime
self set shared side singleton space status str symbol takes tuple type types unit unpack value
values variable version write zero
"""
_GPUS = """
accum act activation aligned alignment amd arange arch architecture atomic backend batch batched bf
bfloat bias bit bits blas block blocks blockwise bmm broadcast buffer byte bytes capability capacity
capture capturing cluster col cols column columns compute contiguous count cpu cublas cublaslt cuda
cutlass dense descriptor device devices dim dimension dimensions dims divisible dot dtype dtypes
element elements empty even expert experts fn fnuz format fp free gemm gfx gib gpu graph grid group
grouped groups half hardware heuristic hip hipblas hipblaslt hopper increasing inductor kernel
kernels kib launch layout libcublas libcuda libcudart libnvrtc llvm lt major mat matmul matrices
matrix max maximum memory meta mib min minimum mkn mm mnk multiple multiplication multiplied mx mxfp
nonetype num nvcc nvfp nvidia nvrtc offset offsets pack packed positive precision ptx ptxas quant
quantization rank reducing registers resource resources rocm row rows rowwise scale scaled scales
scaling schedule shape shapes size sizes sm sparse stages storage stream stride strides tensor
tensors thread threads tile tma token tokens torch total transposed triggered triton uint warp warps
weight weights wise workspace xpu b c d e i j k m n q s t w x y z
"""
WORDS = frozenset((_ENGLISH + _FAULTS + _PROGRAMS + _GPUS).split())
