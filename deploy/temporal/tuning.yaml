# The stock polling rates hold a workflow to about five activities a second.
history.transferProcessorMaxPollRPS: [{ value: 1000 }]
history.timerProcessorMaxPollRPS: [{ value: 1000 }]
# Or no retry comes in under a second.
history.timerProcessorMaxTimeShift: [{ value: "100ms" }]
system.enableActivityEagerExecution: [{ value: true }]
matching.numTaskqueueReadPartitions: [{ value: 1 }]
matching.numTaskqueueWritePartitions: [{ value: 1 }]
