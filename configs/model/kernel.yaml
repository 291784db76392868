# A linear model on Gaussian kernels.
_target_: werm.models.kernel.gaussian_kernel
centres: 200  # the number of kernel centres, which are drawn from the observed rows
bandwidth: 0.5  # σ, as a multiple of the median distance between two centres
