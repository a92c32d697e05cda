// The data of a report.

import { getElement } from "#pages/components/dom.js";

/** The JSON that `write_report` embeds in the page. */
export const data = JSON.parse(getElement("data").textContent);
