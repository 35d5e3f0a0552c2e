"""One model over the processes that mpirun starts, each with a range of its decoder blocks.

The ranks form a ring. Rank 0 holds the text, and sends each batch on its way through the others;
the last returns the logits to it. While one rank works on a batch, the others take further ones.
"""

from .shares import load_share
from .spread import SpreadBackend, SpreadModel
from .stages import follow
from .world import World, join

__all__ = ["SpreadBackend", "SpreadModel", "World", "follow", "join", "load_share"]
