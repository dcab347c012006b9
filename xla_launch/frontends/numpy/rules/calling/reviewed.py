"""The functions and methods that have been reviewed, and found pure.

A pure function gives the same result for the same arguments, changes none of them, draws no random
numbers, calls nothing of the script's, and does no I/O. `purity` refuses the parameters that would
break this, such as `out`. A name that the installed version lacks is skipped.

Two that look pure draw random numbers: `stats.fisher_exact` of a table larger than 2 by 2, and
`sparse.linalg.norm` of order 2. `np.require` would see the flags of a copy, not those of the array.
"""

from __future__ import annotations

from typing import NamedTuple


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _polynomial_module(prefix: str) -> frozenset[str]:
    suffixes = """add companion der div fit fromroots gauss grid2d grid3d int line mul mulx pow
        pts1 pts2 roots sub val val2d val3d valfromroots vander vander2d vander3d weight"""
    return frozenset(prefix + suffix for suffix in suffixes.split())


_TRANSFORMS = """dct dctn dst dstn fft fft2 fftfreq fftn fftshift hfft hfft2 hfftn idct idctn idst
    idstn ifft ifft2 ifftn ifftshift ihfft ihfft2 ihfftn irfft irfft2 irfftn rfft rfft2 rfftfreq
    rfftn"""
_SPARSE_FORMATS = [
    f"{x}_{kind}" for x in ["bsr", "coo", "csc", "csr", "dia"] for kind in ("array", "matrix")
]

# Every ufunc of these modules is pure.
UFUNC_MODULES = ("numpy", "scipy.special", "scipy.special._ufuncs")
# So is every routine of these. Their wrappers ignore the read-only flag, and so are given copies.
FORTRAN_MODULES = ("scipy.linalg.blas", "scipy.linalg.lapack")

FUNCTIONS: dict[str, frozenset[str]] = {
    "builtins": _names("abs all any divmod float int max min pow round sorted sum"),
    "cmath": _names("""
        acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10 phase
        polar rect sin sinh sqrt tan tanh"""),
    "math": _names("""
        acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist erf
        erfc exp exp2 expm1 fabs factorial floor fma fmod frexp fsum gamma gcd hypot isclose
        isfinite isinf isnan isqrt lcm ldexp lgamma log log10 log1p log2 modf nextafter perm pow
        prod radians remainder sin sinh sqrt sumprod tan tanh trunc ulp"""),
    "numpy": _names("""
        all allclose amax amin angle any append arange argmax argmin argpartition argsort argwhere
        around array array_equal array_equiv asanyarray asarray asarray_chkfinite ascontiguousarray
        asfortranarray astype atleast_1d atleast_2d atleast_3d average bartlett bincount blackman
        block broadcast_shapes can_cast choose clip column_stack compress concat concatenate
        convolve copy corrcoef correlate count_nonzero cov cross cumprod cumsum cumulative_prod
        cumulative_sum delete diag diag_indices diag_indices_from diagflat diff digitize dot dstack
        ediff1d einsum extract eye fix flatnonzero full full_like geomspace gradient hamming hanning
        histogram histogram2d histogram_bin_edges histogramdd hstack i0 identity imag in1d indices
        inner insert interp intersect1d isclose iscomplex iscomplexobj isfortran isin isneginf
        isposinf isreal isrealobj isscalar iterable ix_ kaiser kron lexsort linspace logspace max
        mean median meshgrid min nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean
        nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar ndim nonzero ones
        ones_like outer packbits pad partition percentile piecewise poly poly1d polyadd polyder
        polydiv polyfit polyint polymul polysub polyval prod ptp quantile ravel ravel_multi_index
        real_if_close repeat reshape resize roll roots round searchsorted select setdiff1d
        setxor1d shape sinc size sort sort_complex stack std sum take take_along_axis tensordot tile
        trace trapezoid trapz tri tril tril_indices tril_indices_from triu triu_indices
        triu_indices_from union1d unique unique_all unique_counts unique_inverse unique_values
        unpackbits unravel_index unwrap vander var vdot vstack where zeros zeros_like
        bool complex64 complex128 float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32
        uint64"""),
    "numpy.fft": _names(_TRANSFORMS),
    "numpy.linalg": _names("""
        cholesky cond cross det eig eigh eigvals eigvalsh inv lstsq matmul matrix_norm matrix_power
        matrix_rank multi_dot norm outer pinv qr slogdet solve svd svdvals tensordot tensorinv
        tensorsolve trace vecdot vector_norm"""),
    "numpy.lib.scimath": _names("arccos arcsin arctanh log log10 log2 logn power sqrt"),
    "numpy.polynomial": _names("Chebyshev Hermite HermiteE Laguerre Legendre Polynomial"),
    "numpy.polynomial.chebyshev": _polynomial_module("cheb"),
    "numpy.polynomial.hermite": _polynomial_module("herm"),
    "numpy.polynomial.hermite_e": _polynomial_module("herme"),
    "numpy.polynomial.laguerre": _polynomial_module("lag"),
    "numpy.polynomial.legendre": _polynomial_module("leg"),
    "numpy.polynomial.polynomial": _polynomial_module("poly"),
    "scipy.cluster.vq": _names("vq whiten"),
    "scipy.fft": _names(f"{_TRANSFORMS} fht fhtoffset ifht next_fast_len prev_fast_len"),
    "scipy.fftpack": _names(f"{_TRANSFORMS} diff hilbert ihilbert next_fast_len shift"),
    "scipy.integrate": _names("""
        cumulative_simpson cumulative_trapezoid newton_cotes romb simpson trapezoid"""),
    "scipy.interpolate": _names("""
        Akima1DInterpolator BSpline CubicHermiteSpline CubicSpline InterpolatedUnivariateSpline
        KroghInterpolator LinearNDInterpolator NearestNDInterpolator PPoly PchipInterpolator
        RBFInterpolator RectBivariateSpline RegularGridInterpolator UnivariateSpline griddata
        interp1d interpn krogh_interpolate lagrange make_interp_spline make_lsq_spline
        make_smoothing_spline pchip_interpolate splev splint"""),
    "scipy.linalg": _names("""
        bandwidth block_diag cdf2rdf cho_factor cho_solve cho_solve_banded cholesky cholesky_banded
        circulant companion convolution_matrix coshm cosm cossin det dft diagsvd eig eig_banded eigh
        eigh_tridiagonal eigvals eigvals_banded eigvalsh eigvalsh_tridiagonal expm expm_cond
        expm_frechet fiedler fiedler_companion hadamard hankel helmert hessenberg hilbert inv
        invhilbert invpascal ishermitian issymmetric khatri_rao kron ldl leslie lstsq lu lu_factor
        lu_solve matmul_toeplitz matrix_balance norm null_space ordqz orth orthogonal_procrustes
        pascal pinv pinvh polar qr qr_delete qr_insert qr_multiply qr_update qz rq rsf2csf schur
        sinhm sinm solve solve_banded solve_circulant solve_continuous_are solve_continuous_lyapunov
        solve_discrete_are solve_discrete_lyapunov solve_sylvester solve_toeplitz solve_triangular
        solveh_banded sqrtm subspace_angles svd svdvals tanhm tanm toeplitz"""),
    "scipy.ndimage": _names("""
        affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes
        binary_hit_or_miss binary_opening binary_propagation black_tophat center_of_mass convolve
        convolve1d correlate correlate1d distance_transform_bf distance_transform_cdt
        distance_transform_edt extrema fourier_ellipsoid fourier_gaussian fourier_shift
        fourier_uniform gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
        gaussian_laplace generate_binary_structure grey_closing grey_dilation grey_erosion
        grey_opening histogram iterate_structure label laplace map_coordinates maximum
        maximum_filter maximum_filter1d maximum_position mean median median_filter minimum
        minimum_filter minimum_filter1d minimum_position morphological_gradient
        morphological_laplace percentile_filter prewitt rank_filter rotate shift sobel spline_filter
        spline_filter1d standard_deviation sum sum_labels uniform_filter uniform_filter1d variance
        watershed_ift white_tophat zoom"""),
    "scipy.optimize": _names("linear_sum_assignment nnls rosen rosen_der rosen_hess"),
    "scipy.signal": _names("""
        argrelmax argrelmin bessel bilinear bilinear_zpk butter buttord cheb1ord cheb2ord cheby1
        cheby2 chirp coherence cont2discrete convolve convolve2d correlate correlate2d
        correlation_lags csd cspline1d cspline1d_eval czt decimate deconvolve detrend dlsim ellip
        ellipord envelope fftconvolve filtfilt find_peaks firls firwin firwin2 freqs freqs_zpk freqz
        freqz_sos freqz_zpk gauss_spline gausspulse get_window group_delay hilbert hilbert2 iircomb
        iirdesign iirfilter iirnotch iirpeak istft kaiser_atten kaiser_beta kaiserord lfilter
        lfilter_zi lfiltic lombscargle lsim medfilt medfilt2d minimum_phase oaconvolve order_filter
        peak_prominences peak_widths periodogram remez resample resample_poly savgol_coeffs
        savgol_filter sawtooth sepfir2d sos2tf sosfilt sosfilt_zi sosfiltfilt sosfreqz spectrogram
        square stft sweep_poly tf2sos tf2ss tf2zpk unit_impulse upfirdn vectorstrength welch wiener
        zoom_fft zpk2sos zpk2tf"""),
    "scipy.signal.windows": _names("""
        barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine dpss exponential
        flattop gaussian general_cosine general_gaussian general_hamming hamming hann kaiser lanczos
        nuttall parzen taylor triang tukey"""),
    "scipy.sparse": _names("""
        block_array block_diag bmat diags diags_array eye eye_array find hstack identity kron
        kronsum spdiags tril triu vstack""").union(_SPARSE_FORMATS),
    "scipy.sparse.csgraph": _names("""
        bellman_ford connected_components dijkstra floyd_warshall johnson laplacian
        minimum_spanning_tree shortest_path"""),
    "scipy.sparse.linalg": _names("""
        bicg bicgstab cg cgs gmres inv minres qmr spilu splu spsolve spsolve_triangular"""),
    "scipy.spatial": _names("""
        KDTree cKDTree distance_matrix geometric_slerp minkowski_distance procrustes"""),
    "scipy.spatial.distance": _names("""
        braycurtis canberra cdist chebyshev cityblock correlation cosine dice euclidean hamming
        jaccard jensenshannon mahalanobis minkowski pdist seuclidean sqeuclidean squareform"""),
    "scipy.special": _names("""
        ai_zeros assoc_laguerre assoc_legendre_p assoc_legendre_p_all bei_zeros beip_zeros ber_zeros
        bernoulli berp_zeros bi_zeros chebyc chebys chebyt chebyu clpmn comb diric ellip_harm
        erf_zeros euler factorial factorial2 factorialk fresnel_zeros
        fresnelc_zeros fresnels_zeros gegenbauer genlaguerre h1vp h2vp hermite hermitenorm ivp
        jacobi jn_zeros jnjnp_zeros jnp_zeros jnyn_zeros jvp kei_zeros keip_zeros kelvin_zeros
        ker_zeros kerp_zeros kvp laguerre lambertw legendre legendre_p legendre_p_all lmbda
        log_softmax logsumexp lpmn lpn lqmn lqn mathieu_even_coef mathieu_odd_coef multigammaln
        obl_cv_seq pbdn_seq pbdv_seq pbvv_seq perm polygamma pro_cv_seq riccati_jn riccati_yn
        roots_chebyc roots_chebys roots_chebyt roots_chebyu roots_gegenbauer roots_genlaguerre
        roots_hermite roots_hermitenorm roots_jacobi roots_laguerre roots_legendre roots_sh_chebyt
        roots_sh_chebyu roots_sh_jacobi roots_sh_legendre sh_chebyt sh_chebyu sh_jacobi sh_legendre
        sinc softmax softplus sph_harm_y sph_harm_y_all sph_legendre_p sph_legendre_p_all
        spherical_in spherical_jn spherical_kn spherical_yn stirling2 y0_zeros y1_zeros y1p_zeros
        yn_zeros ynp_zeros yvp zeta"""),
    "scipy.stats": _names("""
        ansari bartlett binned_statistic binned_statistic_2d boxcox boxcox_llf brunnermunzel
        chi2_contingency chisquare circmean circstd circvar combine_pvalues cramervonmises_2samp
        describe differential_entropy energy_distance entropy expectile f_oneway
        false_discovery_control fligner friedmanchisquare gaussian_kde gmean gstd
        gzscore hmean iqr jarque_bera kendalltau kruskal ks_2samp kstat kurtosis kurtosistest levene
        linregress mannwhitneyu median_abs_deviation mode moment mood normaltest pearsonr
        percentileofscore pmean pointbiserialr power_divergence quantile rankdata ranksums
        scoreatpercentile sem shapiro siegelslopes skew skewtest spearmanr theilslopes tiecorrect
        tmax tmean tmin trim_mean trimboth tsem tstd ttest_1samp ttest_ind ttest_ind_from_stats
        ttest_rel tvar variation wasserstein_distance wilcoxon yeojohnson zmap zscore"""),
}  # fmt: skip

# Pure, except that they change their first argument.
IN_PLACE_FUNCTIONS = {"numpy": _names("copyto fill_diagonal place put put_along_axis putmask")}
# These trust the integers in their arrays as addresses, and so are never tried on made-up ones.
UNCHECKED_INDICES = {
    "scipy.linalg": _names("lu_solve"),
    "scipy.sparse": frozenset(x for x in _SPARSE_FORMATS if x[:3] in ("bsr", "csc", "csr")),
}
FACTORIZATIONS = _names("scipy.linalg.lu_factor")
# With `copy=False` these change a sparse matrix, of which no copy is made to notice that.
IN_PLACE_WITHOUT_COPY = _names("scipy.sparse.csgraph.laplacian")

ARRAY_METHODS = _names("""
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy
    cumprod cumsum dot flatten item max mean min nonzero prod ravel repeat reshape round
    searchsorted std sum take tolist trace var""")
IN_PLACE_ARRAY_METHODS = _names("fill partition put sort")
NUMBER_METHODS = _names("as_integer_ratio bit_count bit_length is_integer")
UFUNC_METHODS = _names("accumulate outer reduce reduceat")


class Members(NamedTuple):
    """The pure methods and properties of a class. The method `operators` stands for all of them."""

    methods: frozenset[str]
    properties: frozenset[str] = frozenset()


_DISTRIBUTION = Members(
    _names("""__call__ cdf entropy interval isf logcdf logpdf logpmf logsf mean median moment pdf
        pmf ppf sf stats std support var""")
)
# The multivariate `cdf` draws random numbers.
_MULTIVARIATE = Members(_names("__call__ entropy logpdf logpmf pdf pmf"))
_CALLABLE = Members(_names("__call__"))
_SPLINE = Members(_names("__call__ antiderivative derivative ev integral integrate"))
_POLYNOMIAL = Members(_names("__call__ deriv integ operators roots"))
_SPARSE = Members(
    _names("""__getitem__ astype conj copy diagonal dot max mean min multiply operators power sum
        toarray tocoo tocsc tocsr trace transpose"""),
    _names("T ndim nnz shape"),
)

_SPLINES = _names("BPoly BSpline BivariateSpline PPoly UnivariateSpline")
_INTERPOLATORS = _names("""
    BarycentricInterpolator CloughTocher2DInterpolator KroghInterpolator LinearNDInterpolator
    NdBSpline NearestNDInterpolator RBFInterpolator RegularGridInterpolator interp1d""")

# By module and name. An entry also holds for the library's own subclasses.
CLASSES: dict[tuple[str, str], Members] = {
    ("numpy", "poly1d"): _POLYNOMIAL,
    ("numpy.polynomial._polybase", "ABCPolyBase"): _POLYNOMIAL,
    **{("scipy.sparse", name): _SPARSE for name in _SPARSE_FORMATS},
    ("scipy.sparse.linalg", "SuperLU"): Members(_names("solve"), _names("nnz shape")),
    ("scipy.spatial", "cKDTree"): Members(_names("count_neighbors query")),
    ("scipy.stats", "gaussian_kde"): Members(_names("__call__ evaluate logpdf pdf")),
    ("scipy.stats", "rv_continuous"): _DISTRIBUTION,
    ("scipy.stats", "rv_discrete"): _DISTRIBUTION,
    ("scipy.stats._distn_infrastructure", "rv_frozen"): _DISTRIBUTION,
    ("scipy.stats._multivariate", "multi_rv_frozen"): _MULTIVARIATE,
    ("scipy.stats._multivariate", "multi_rv_generic"): _MULTIVARIATE,
    **{("scipy.interpolate", name): _SPLINE for name in _SPLINES},
    **{("scipy.interpolate", name): _CALLABLE for name in _INTERPOLATORS},
}
