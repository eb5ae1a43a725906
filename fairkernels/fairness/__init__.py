"""Rates by group and intersection, the losses built on them, and the audit."""

from fairkernels.fairness.audit_report import AuditReport, Verdict
from fairkernels.fairness.auditor import Auditor, audit
from fairkernels.fairness.contrastive import supervised_contrastive_loss
from fairkernels.fairness.gap import Gap, GapBound, gap_lower_bound, worst_gap
from fairkernels.fairness.intersections import IntersectionEncoder
from fairkernels.fairness.penalties import (
    demographic_parity_penalty,
    equal_opportunity_penalty,
    equalized_odds_penalty,
)
from fairkernels.fairness.rates import Rates, soft_rates

__all__ = [
    "AuditReport",
    "Auditor",
    "Gap",
    "GapBound",
    "IntersectionEncoder",
    "Rates",
    "Verdict",
    "audit",
    "demographic_parity_penalty",
    "equal_opportunity_penalty",
    "equalized_odds_penalty",
    "gap_lower_bound",
    "soft_rates",
    "supervised_contrastive_loss",
    "worst_gap",
]
