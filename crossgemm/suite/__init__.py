"""The benchmark itself: workloads, shapes, the accuracy gate, the timer, tuner and runner."""
