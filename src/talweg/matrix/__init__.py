"""The design matrix `X` in compact form. No other part reads its layout."""
