// Eigen includes this text inside the base class of its blocks, rows and columns: see
// EIGEN_MAPBASE_PLUGIN in tuned_eigen.h. Every decomposition makes such views at each of its
// steps, so one that nobody waits for any more ends here, instead of running on for minutes.

struct AbandonmentCheck {
  AbandonmentCheck() { ::headrace::kernels::end_if_abandoned(); }
};
[[no_unique_address]] AbandonmentCheck abandonment_check;
