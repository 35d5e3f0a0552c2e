//===- Ops.td - All ops of the qfuse dialect ------------------------------===//

#ifndef QFUSE_DIALECT_OPS_TD
#define QFUSE_DIALECT_OPS_TD

include "qfuse/Dialect/DeviceOps.td"
include "qfuse/Dialect/DispatchOps.td"
include "qfuse/Dialect/EntryOps.td"
include "qfuse/Dialect/ExpertOps.td"
include "qfuse/Dialect/ForwardOps.td"
include "qfuse/Dialect/ModelOps.td"
include "qfuse/Dialect/ProgramOps.td"
include "qfuse/Dialect/RowOps.td"
include "qfuse/Dialect/ScheduleOps.td"
include "qfuse/Dialect/SegmentOps.td"
include "qfuse/Dialect/SequenceOps.td"
include "qfuse/Dialect/TileOps.td"
include "qfuse/Dialect/VisionOps.td"

#endif // QFUSE_DIALECT_OPS_TD
