//! The functions that a tasklet may call although neither offlow nor the graph defines them: C's and CUDA's.

use offlow_core::expr::Function;

/// Each also has a form for `float`, whose name ends in `f`, and one for `long double`.
const MATHS: &str = "cospi cyl_bessel_i0 cyl_bessel_i1 erfcinv erfcx erfinv exp10 fabs fdim fdivide fma fmod frexp gamma ilogb \
    j0 j1 jn llrint llround logb lrint lround modf nan nexttoward norm norm3d norm4d normcdf normcdfinv pow rcbrt remainder \
    remquo rhypot rint rnorm rsqrt scalbln scalbn sincos sincospi sinpi y0 y1 yn";

const OTHERS: &str = "abort atof atoi atol clock clock64 drand48 exit fflush fprintf fputs free getenv labs llabs lrand48 malloc \
    memcmp memcpy memmove memset perror printf putchar puts rand rand_r random snprintf sprintf srand srand48 srandom strcmp \
    strlen Abs Max Min Mod";

/// `__` begins the compilers' own.
const PREFIXES: [&str; 5] = ["__", "atomic", "cuda", "omp_", "offlow"];

pub(super) fn is_standard(name: &str) -> bool {
    let is_maths = |name: &str| {
        MATHS.split(' ').any(|known| known == name) || !matches!(name.parse(), Ok(Function::Other(_)) | Err(_))
    };
    is_maths(name)
        || name.strip_suffix(['f', 'l']).is_some_and(is_maths)
        || OTHERS.split(' ').any(|known| known == name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || crate::cpp::is_reserved(name)
}
