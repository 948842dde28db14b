"""Writes an amount of money as the core's messages do."""


def exact_dollars(usd: float) -> str:
    """Whole cents where that is exact, and otherwise as many decimals as it takes."""
    whole, fraction = f"{usd:,.9f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
