# What `cmake --install` and the wheel hold.

include(CMakePackageConfigHelpers)

# Unlike DT_RUNPATH, DT_RPATH also serves the libraries' own dependencies. But
# LLVM's libraries look just in "../lib", which decides the folder's name.
set(tools qfuse qfuse-opt qfuse-translate)
set_target_properties(${tools} PROPERTIES
  INSTALL_RPATH $ORIGIN/../lib/qfuse/lib INSTALL_RPATH_USE_LINK_PATH ON)
foreach(tool ${tools})
  target_link_options(${tool} PRIVATE LINKER:--disable-new-dtags)
endforeach()

set(package lib/cmake/QFuse)
write_basic_package_version_file(QFuseConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(TARGETS ${tools} EXPORT QFuseTargets DESTINATION bin COMPONENT tools)
install(EXPORT QFuseTargets NAMESPACE QFuse:: DESTINATION ${package} COMPONENT tools)
install(FILES cmake/QFuseConfig.cmake ${PROJECT_BINARY_DIR}/QFuseConfigVersion.cmake
  DESTINATION ${package} COMPONENT tools)

# For other people's passes. The wheel leaves these out.
install(EXPORT QFuseLibraries NAMESPACE QFuse:: DESTINATION ${package} COMPONENT development)
configure_file(cmake/QFuseHeaders.cmake.in QFuseHeaders.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/QFuseHeaders.cmake DESTINATION ${package}
  COMPONENT development)
install(DIRECTORY include/qfuse ${PROJECT_BINARY_DIR}/include/qfuse DESTINATION include
  COMPONENT development FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc
  PATTERN CMakeFiles EXCLUDE)

# LLVM and the rest, for a machine that has only the C and C++ libraries. Each
# is copied under the name that it is asked for, since a wheel holds no links.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:qfuse>
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|rt)\\.so"
    POST_EXCLUDE_REGEXES "^(/usr)?/lib.*/lib(gcc_s|stdc\\+\\+)\\.so"
    RESOLVED_DEPENDENCIES_VAR copies CONFLICTING_DEPENDENCIES_PREFIX twice)
  foreach(name ${twice_FILENAMES})
    list(GET twice_${name} 0 library)
    list(APPEND copies ${library})
  endforeach()
  list(FILTER copies EXCLUDE REGEX /libQFuseTools)
  foreach(library ${copies})
    get_filename_component(name ${library} NAME)
    get_filename_component(real ${library} REALPATH)
    file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/qfuse/lib RENAME ${name})
  endforeach()
  ]] COMPONENT libraries EXCLUDE_FROM_ALL)

# The notices of those copies, and of what is compiled into the programs.
install(CODE "
  include([[${CMAKE_CURRENT_LIST_DIR}/Notices.cmake]])
  install_notices(\${CMAKE_INSTALL_PREFIX}/share/doc/qfuse/notices \${copies}
    [[$<TARGET_FILE:LLVMSupport>]] [[$<TARGET_FILE:MLIRIR>]] [[$<TARGET_FILE:lldELF>]]
    [[$<TARGET_FILE:Boost::context>]] [[${nlohmann_json_CONFIG}]]
    [[${OPENBLAS_LIBRARY}]])
  " COMPONENT libraries EXCLUDE_FROM_ALL)
