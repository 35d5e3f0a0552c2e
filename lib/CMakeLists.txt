# Each folder is one library. It links only earlier ones, and includes only from
# those that it links, which test/Package/layers.py checks.
foreach(folder ABI Support Runtime Simulator Quant Checkpoint Text Formats
    Dialect Target Models Transforms Conversion CodeGen Pipelines Import
    Weights Emit Driver Measure Calibration Commands)
  add_subdirectory(${folder})
endforeach()
