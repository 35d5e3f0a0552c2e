"""One module per quantizer, each driving it through its public interface."""
