"""ociwrap's Python half. The command line is the public interface; these modules are not."""
