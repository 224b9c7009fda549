"""The parts of `tiny-dpcpp-nn doctor`. Only child processes touch a driver."""
