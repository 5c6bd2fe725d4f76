"""DeTREM, MuSiC, NNLS and SCDC."""
