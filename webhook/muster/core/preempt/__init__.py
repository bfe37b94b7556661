"""Preemption: who may take room from whom (`rights`), which victims go (`search`), and evicting them."""
