# A fork must wait for a static variable that another thread is initialising; see fork.cpp.
target_link_options(hr_base INTERFACE
  LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)
