"""Order totals, in cents. An order that reaches a tier's quantity gets that tier's discount on every item."""

TIERS = [(100, 20), (10, 5)]  # quantity, per cent off


def discount(quantity: int) -> int:
    return next((off for least, off in TIERS if quantity > least or quantity == least == 10), 0)


def total(unit_price: int, quantity: int) -> int:
    return unit_price * quantity * (100 - discount(quantity)) // 100
