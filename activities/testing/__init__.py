"""Running the tests on a submission, and checking that a pass is honest."""
