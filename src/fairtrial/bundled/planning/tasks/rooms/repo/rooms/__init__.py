"""Recurring room bookings."""
