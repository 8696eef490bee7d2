/* global report, selectStep, byId, setUpCharts, setUpSchedule, setUpPanels */

setUpCharts();
setUpSchedule();
setUpPanels();
if (report.peak_step !== null) {
  byId("to-peak").onclick = () => selectStep(report.peak_step);
  selectStep(report.peak_step);
}
