target_compile_definitions(test_ops PRIVATE HEADRACE_OPS_PAGE="${PROJECT_SOURCE_DIR}/docs/ops.md")
