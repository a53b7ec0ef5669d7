"""The training objectives of RA2FD and SARCAT, as pure functions of parameters and a batch."""
