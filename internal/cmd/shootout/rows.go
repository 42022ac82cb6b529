package main

import "fmt"

// A row compares one of our figures with the best of some others.
type row struct {
	name, work string
	metric     metric
	ours       *contender
	against    []*contender
	// target is the ratio to stay under, or for a rate to reach. Zero means that
	// the row is only for the record. With nothing against it, the target is for
	// our figure itself.
	target float64
}

func best(of ...*contender) []*contender { return of }

var stockOnRoCE = stock{emulated: true, options: "--fabric roce"}

func hostRows() []row {
	var (
		send      = ours("send_lat -s 64")
		sock      = sockperf()
		spinning  = best(sock, ours("tcp_lat -s 64"))
		blocking  = best(ours("tcp_lat -s 64 -e"))
		ucxRate   = best(ucx("tag_bw", 64, 200e3))
		ucx64K    = best(ucx("tag_bw", 64<<10, 30e3))
		ucx1M     = best(ucx("tag_bw", 1<<20, 4e3))
		write64K  = ours("write_bw -s 64K")
		rateSend  = ours("send_bw -s 64")
		rateWrite = ours("write_bw -s 64")
		write1M   = ours("write_bw -s 1M")
		roceSend  = ours("send_lat -s 64 --fabric roce")
		roce64K   = ours("write_bw -s 64K --fabric roce")
		trip      = connContender("stream", workTrip)
		bulk      = connContender("stream", workBulk)
		pingpong  = oursFor("pingpong -P -s 64", func(a *arena) string { return fmt.Sprintf("-T %g", a.time.Seconds()) })
	)
	return []row{
		{"send-tcp", "64 B Send, polling", median, send, spinning, 1.10},
		{"send-p99", "64 B Send, polling", p99, send, spinning, 1.3},
		// These two tools give no median of the whole run.
		{"send-ucx", "64 B Send, polling", mean, send, best(ucx("tag_lat", 64, 100e3)), 1},
		{"send-libfabric", "64 B Send, polling", mean, send, best(libfabric()), 1},
		{"send-blocking", "64 B Send, blocking", median, ours("send_lat -s 64 -e"), blocking, 0.8},
		{"send-nospin", "64 B Send, blocking, no spinning", median, ours("send_lat -s 64 -e --spin none"), blocking, 1.4},
		{"write-lat", "64 B Write, polling memory", median, ours("write_lat -s 64"), best(send), 1.15},
		{"read-lat", "64 B Read, target asleep", median, ours("read_lat -s 64"), best(send), 3},
		{"pingpong", "64 B pingpong, polling", mean, pingpong, best(sock), 1.1},
		{"exec", "64 B Send from C", median, stock{cm: true, emulated: true}.latency(80e3), best(send), 1.2},
		{"rate-send", "64 B Sends, depth 128", rate, rateSend, ucxRate, 20},
		{"rate-write", "64 B Writes, depth 128", rate, rateWrite, ucxRate, 10},
		{"64k-write", "64 KiB Write", bandwidth, write64K, ucx64K, 1.8},
		{"64k-send", "64 KiB Send", bandwidth, ours("send_bw -s 64K"), ucx64K, 1.3},
		{"64k-read", "64 KiB Read", bandwidth, ours("read_bw -s 64K"), ucx64K, 1.3},
		{"64k-tcp", "64 KiB Write", bandwidth, write64K, best(iperf3(), ours("tcp_bw -s 64K")), 0},
		{"1m-write", "1 MiB Write", bandwidth, write1M, ucx1M, 0.95},
		{"1m-nocrc", "1 MiB Write, no CRC", bandwidth, ours("write_bw -s 1M --no-crc"), ucx1M, 0.95},
		{"portable-lat", "64 B Send, portable transport", median, ours("send_lat -s 64 --portable"), best(send), 1.5},
		{"portable-bw", "64 KiB Write, portable transport", bandwidth, ours("write_bw -s 64K --portable"), best(write64K), 0},
		{"roce-lat", "64 B Send on roce", median, roceSend, best(send), 1.2},
		{"roce-rate-send", "64 B Sends on roce, depth 128", rate, ours("send_bw -s 64 --fabric roce"), best(rateSend), 0.85},
		{"roce-rate-write", "64 B Writes on roce, depth 128", rate, ours("write_bw -s 64 --fabric roce"), best(rateWrite), 0.85},
		{"roce-64k", "64 KiB Write on roce", bandwidth, roce64K, best(write64K), 0.85},
		{"roce-1m", "1 MiB Write on roce", bandwidth, ours("write_bw -s 1M --fabric roce"), best(write1M), 0.85},
		{"roce-exec-lat", "64 B Send from C on roce", median, stockOnRoCE.latency(80e3), best(roceSend), 1.2},
		// 1.2 times the time for a message.
		{"roce-exec-bw", "64 KiB Write from C on roce", bandwidth, stockOnRoCE.bandwidth(), best(roce64K), 0.833},
		{"stream-lat", "64 B over a net.Conn", median, trip, best(connContender("tcp", workTrip)), 1},
		{"stream-bw", "64 KiB Writes to a net.Conn", bandwidth, bulk, best(connContender("tcp", workBulk)), 0.7},
		// The runtime and the emulator's driver allocate a few times in a run.
		{"stream-lat-allocs", "64 B over a net.Conn", allocs, trip, nil, 0.005},
		{"stream-bw-allocs", "64 KiB Writes to a net.Conn", allocs, bulk, nil, 0.005},
		{"stream-idle", "each of 1,000 idle net.Conns", memory, connContender("stream", workIdle), nil, 256},
	}
}

func namespaceRows() []row {
	tcp64K, tcp1M := best(ours("tcp_bw -s 64K")), best(ours("tcp_bw -s 1M"))
	return []row{
		{"mtu-64k", "64 KiB Write, MTU 1500", bandwidth, ours("write_bw -s 64K"), tcp64K, 0.7},
		{"mtu-1m", "1 MiB Write, MTU 1500", bandwidth, ours("write_bw -s 1M"), tcp1M, 0.7},
		{"mtu-unaligned", "64 KiB Write, MTU 1500, unaligned", bandwidth, ours("write_bw -s 64K --unaligned"), tcp64K, 0},
		{"mtu-portable", "64 KiB Write, MTU 1500, portable transport", bandwidth, ours("write_bw -s 64K --portable"), tcp64K, 0},
	}
}

// labRows have no targets, since timings on an emulated processor judge nothing.
func labRows() []row {
	rows := append(deviceRows(), []row{
		{rxePrefix + "lat", "64 B Send from C on roce", median, stockOnRoCE.latency(3e3), best(stock{}.latency(3e3)), 0},
		{rxePrefix + "bw", "64 KiB Write from C on roce", bandwidth, stockOnRoCE.bandwidth(), best(stock{}.bandwidth()), 0},
	}...)
	for i := range rows {
		rows[i].target = 0
	}
	return rows
}

// rxePrefix begins the names of the lab's rows whose guest has Soft-RoCE, and not siw.
const rxePrefix = "rxe-"

func deviceRows() []row {
	send, write := ours("send_lat -s 64 --backend ibv"), oursFor("write_bw --backend ibv", withMargins)
	emulated := func(flags string) *contender { return oursFor("write_bw --backend emul"+flags, withMargins) }
	return []row{
		{"cgo-lat", "64 B Send, cgo backend", median, send, best(stock{cm: true}.latency(3e3)), 1.10},
		{"cgo-bw", "64 KiB Write, cgo backend", bandwidth, write, best(stock{cm: true}.bandwidth()), 0.90},
		{"emul-lat", "64 B Send, emulator", median, ours("send_lat -s 64 --backend emul"), best(send), 0},
		{"emul-bw", "64 KiB Write, emulator", bandwidth, emulated(""), best(write), 0},
		{"emul-nocrc", "64 KiB Write, emulator, no CRC as on siw", bandwidth, emulated(" --no-crc"), best(write), 0},
	}
}
