"""Human evaluation: writes blind rating sheets, and scores the completed copies."""
