package main

const perSecond = "msg/s"

// These are the quantities that benchmarks measure, each with its name and unit. Treat these variables as constants.
var (
	rate         = figure{"rate", perSecond}
	duration     = figure{"time", "s"}
	senderPeak   = figure{"sender's peak", "MiB"}
	queuedPeak   = figure{"peak while queueing", "MiB"}
	receiverPeak = figure{"receiver's peak", "MiB"}
	wireBytes    = figure{"wire", "B"}
	diskBytes    = figure{"disk", "B"}
	latencyP50   = figure{"p50", "ms"}
	latencyP95   = figure{"p95", "ms"}
	latencyP99   = figure{"p99", "ms"}
	restartTime  = figure{"restart", "s"}
	statusTime   = figure{"status", "ms"}
	findTime     = figure{"find", "ms"}
	pageTime     = figure{"page", "ms"}
	metricsTime  = figure{"metrics", "ms"}
	dashTime     = figure{"dashboard", "ms"}
	replayRate   = figure{"replay", perSecond}
	parkRate     = figure{"parking", perSecond}
	share        = figure{"share", "%"}
	cpuShare     = figure{"CPU", "%"}

	unsettledPeak  = figure{"peak while unsettled", "MiB"}
	returnedBytes  = figure{"wire, back", "B"}
	deviceWrites   = figure{"the disk's writes", "B"}
	senderSyncs    = figure{"sender's syncs", ""}
	receiverSyncs  = figure{"receiver's syncs", ""}
	senderWrites   = figure{"sender's writes", "B"}
	receiverWrites = figure{"receiver's writes", "B"}
)
