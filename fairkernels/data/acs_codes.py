"""ACS category codes that mean the same in every year from 2014 to 2019.

The Census Bureau changed its occupation list in 2018 and its relationship question in 2019. A model
that reads the codes as published sees a drift that is not in the population. The tables here follow
the labels of the PUMS data dictionaries.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int64]

RELSHIPP_TO_RELP = {
    20: 0,
    21: 1,
    22: 13,
    23: 1,
    24: 13,
    **{code: code - 23 for code in range(25, 34)},
    34: 12,
    35: 14,
    36: 15,
    37: 16,
    38: 17,
}
# 2019 does not tell roomers and boarders (11) from housemates (12).
MERGED_RELP = {11: 12}

# fmt: off
# An occupation of the 2014-2017 list, and the codes of either list that count as that occupation:
# those that it was split into or renumbered as, and those that 2018 merged with it.
SAME_OCCUPATION: dict[int, tuple[int, ...]] = {
    50: (51, 52), 100: (101, 102), 430: (330, 335, 440, 705), 740: (750,), 840: (845,),
    950: (960,), 1020: (1021, 1022), 1030: (1031, 1032), 1060: (1065,), 1107: (1108, 5800),
    1300: (1305, 1306), 1540: (1541, 1545), 1550: (1551, 1555), 1740: (1745, 1750),
    1820: (1821, 1822, 1825), 1930: (1935,), 1965: (1970,),
    2000: (2001, 2002, 2003, 2004, 2005, 2006), 2010: (2011, 2012, 2013, 2014),
    2160: (2170, 2180, 2862), 2200: (2205,), 2340: (2350, 2360), 2430: (2435,), 2540: (2545,),
    2550: (2555,), 2630: (2631, 2632, 2633, 2634, 2635, 2636, 2640), 2720: (2721, 2722, 2723),
    2750: (2751, 2752), 2760: (2755, 2770), 2800: (2805,), 2860: (2861, 2865), 2900: (2905,),
    3060: (3090, 3100), 3260: (3261, 3270), 3320: (3321, 3322, 3323, 3324, 3330),
    3400: (3401, 3402), 3420: (3421, 3422, 3423, 3424, 3430), 3510: (3515,), 3535: (3545,),
    3540: (1980, 3550), 3600: (3601, 3603, 3605), 3730: (3725,), 3800: (3801, 3802),
    3850: (3870,), 3955: (3946, 3960), 4050: (4055, 4060), 4130: (4160,),
    4250: (4251, 4252, 4255), 4320: (4300, 4330), 4430: (4410, 4435), 4460: (4461,),
    4520: (4521, 4522, 4525), 4610: (3602,), 4620: (4621, 4622), 4650: (4655,), 5030: (5040,),
    5165: (5130,), 5420: (5200,), 5520: (5521, 5522), 5620: (9645,),
    5700: (5710, 5720, 5730, 5740), 6100: (6115,), 6320: (6300, 6305), 6420: (6410,),
    6440: (6441, 6442), 6765: (6540,), 6820: (6825,), 6830: (6835,), 6840: (6850,),
    6940: (6950,), 7100: (7110,), 7630: (7640,), 7750: (7710,), 7900: (7905,),
    7920: (7925, 7930, 7940), 7950: (8000, 8025), 8220: (8225,), 8330: (8335,),
    8400: (8365, 8410, 8420), 8460: (8465,), 8550: (8555,), 8965: (8990,), 9000: (9005,),
    9120: (9121, 9122), 9140: (9141, 9142), 9200: (9210,), 9260: (9265,), 9360: (9365,),
    9420: (9430,), 9560: (9520, 9570), 9750: (9760,), 9820: (9825,),
}

# The first code of each major group, named by the prefix that the dictionaries give it.
OCCUPATION_GROUPS = {
    0: "MGR", 500: "BUS", 800: "FIN", 1000: "CMM", 1300: "ENG", 1600: "SCI", 2000: "CMS",
    2100: "LGL", 2200: "EDU", 2600: "ENT", 3000: "MED", 3600: "HLS", 3700: "PRT", 4000: "EAT",
    4200: "CLN", 4300: "PRS", 4700: "SAL", 5000: "OFF", 6000: "FFF", 6200: "CON", 6800: "EXT",
    7000: "RPR", 7700: "PRD", 9000: "TRN", 9800: "MIL", 9920: "unemployed",
}
BIRTH_REGIONS = {
    0: "US state", 60: "US territory", 100: "Europe", 158: "Asia", 160: "Europe", 161: "Asia",
    162: "Europe", 200: "Asia",
    300: "Northern America", 303: "Mexico", 310: "Latin America", 400: "Africa", 500: "Oceania",
}
# fmt: on

OCCUPATION_CROSSWALK = {code: kept for kept, codes in SAME_OCCUPATION.items() for code in codes}


def name_ranges(codes: Codes, starts: dict[int, str]) -> NDArray[np.str_]:
    """The name of the range that each code falls in, given the first code of each range."""
    return np.array(list(starts.values()))[np.searchsorted(list(starts), codes, side="right") - 1]
