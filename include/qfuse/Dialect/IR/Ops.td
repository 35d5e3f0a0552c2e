//===- Ops.td - All ops of the qfuse dialect ------------------------------===//

#ifndef QFUSE_DIALECT_IR_OPS_TD
#define QFUSE_DIALECT_IR_OPS_TD

include "qfuse/Dialect/IR/ExpertOps.td"
include "qfuse/Dialect/IR/ForwardOps.td"
include "qfuse/Dialect/IR/ModelOps.td"
include "qfuse/Dialect/IR/RowOps.td"
include "qfuse/Dialect/IR/ScheduleOps.td"
include "qfuse/Dialect/IR/SequenceOps.td"
include "qfuse/Dialect/IR/TileOps.td"
include "qfuse/Dialect/IR/VisionOps.td"

#endif // QFUSE_DIALECT_IR_OPS_TD
