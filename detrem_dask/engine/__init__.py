"""Resumable stages over stores, in bounded memory. It knows no biology."""
