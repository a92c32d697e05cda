"""Operates every report, and the live page, in each browser. They share one launch of it."""

import image_pages
import live_page
import report_analyses
import report_exploration
import states_page
import study_page
from browser import run_in_browsers

checks = []
for module in (report_exploration, report_analyses, study_page, states_page, image_pages):
    module.create_runs()
    checks += module.CHECKS
run_in_browsers(*checks, *live_page.CHECKS)
