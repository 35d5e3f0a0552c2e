# usage: gguf-types.py FILE
# One layer for each kind of kernel that only GGUF needs.

import sys

from ggufs import write_types

write_types(sys.argv[1], ["Q2_K", "Q4_K", "Q6_K", "IQ4_XS", "IQ2_XS", "MXFP4", "NVFP4"], (35, 512))
