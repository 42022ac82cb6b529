package bench

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp/bench/internal/stockfile"
	"github.com/goiwarp/iwarp/verbs"
)

// Perftest is the Backend of a report that was read from perftest's own output.
// Such a report has no host, time or CPU use.
const Perftest = "perftest"

// stockSettings names perftest's settings, in our words where we have the same one.
var stockSettings = map[string]string{
	"Number_of_qps": "qps", "TX_depth": "tx_depth", "RX_depth": "rx_depth", "CQ_Moderation": "cq_mod",
	"Post_List": "post_list", "Recv_Post_List": "recv_post_list", "Max_inline_data": "inline", "Outstand_reads": "outstanding",
	"Using_SRQ": "srq", "TOS": "tos", "Connection_type": "connection", "Transport_type": "transport", "Link_type": "link",
	"Mtu": "mtu", "GID_index": "gid_index", "rdma_cm_QPs": "rdma_cm", "Dual_port": "dual_port",
	"PCIe_relax_order": "pcie_relaxed", "ibv_wr_API": "ibv_wr_api", "cuda_device": "cuda_device",
	// These are in the banner of our own tables.
	"MPA_CRC": "crc_in_use", "Events": "events", "Verify": "verify",
}

func stockReport(run stockfile.Run) *Report {
	title := run.Info["test"]
	r := &Report{
		Schema: Schema, Test: stockTest(run), Backend: cmp.Or(run.Info["Backend"], Perftest), Device: run.Info["Device"],
		Config: map[string]any{}, Results: []Result{}, Error: run.Failure,
	}
	for key, name := range stockSettings {
		text := run.Info[key]
		switch n, err := strconv.Atoi(strings.TrimSuffix(text, ".0")); {
		case text == "" || text == "null":
		case err == nil:
			r.Config[name] = n
		case text == "ON" || text == "OFF":
			r.Config[name] = text == "ON"
		default:
			r.Config[name] = text
		}
	}
	switch transport := run.Info["Transport_type"]; {
	case transport == verbs.RoCE.String() || transport == "IB" && run.Info["Link_type"] == "Ethernet":
		r.Config["fabric"] = "roce"
	case transport == verbs.InfiniBand.String() || transport == "IB":
		r.Config["fabric"] = "ib"
	}
	if title != "" && !Test(r.Test).Latency() {
		r.Config["bidirectional"] = strings.Contains(title, "Bidirectional")
	}
	for name, on := range map[string]bool{
		"events": run.Info["Test_with_events"] != "", "cmp_swap": strings.Contains(title, "CMP_AND_SWAP"),
		"write_imm": strings.Contains(title, "Write_imm"), "send_imm": strings.Contains(title, "Send_imm"),
		"rocm": run.Info["Use_ROCm_memory"] == "ON", "musa": run.Info["Use_MUSA_memory"] == "ON",
	} {
		if on {
			r.Config[name] = true
		}
	}
	for _, row := range run.Rows {
		res := stockResult(row, Test(r.Test))
		res.Unconfirmed = run.Info["Transport_type"] == "IW" && (Test(r.Test) == SendBW || Test(r.Test) == WriteBW)
		r.Results = append(r.Results, res)
	}
	return r
}

// stockTest is "unknown_bw" or "unknown_lat" for a table without its banner.
func stockTest(run stockfile.Run) string {
	title, verb := run.Info["test"], "unknown"
	for prefix, name := range map[string]string{"Send": "send", "RDMA_Write": "write", "RDMA_Read": "read", "Atomic": "atomic", "TCP": "tcp"} {
		if strings.HasPrefix(title, prefix) {
			verb = name
		}
	}
	if strings.Contains(title, "_BW_") || slices.ContainsFunc(run.Rows, stockfile.Row.Bandwidth) {
		return verb + "_bw"
	}
	return verb + "_lat"
}

func stockResult(row stockfile.Row, test Test) Result {
	res := Result{Size: int(row["MsgSize"]), Iterations: int64(row["n_iterations"])}
	if row.Bandwidth() {
		res.BytesPerSecond, res.PeakBytesPerSecond, res.MessagesPerSecond = row["BW_average"], row["BW_peak"], row["MsgRate"]*1e6
		return res
	}
	res.MessagesPerSecond = row["tps_average"]
	res.BytesPerSecond = res.MessagesPerSecond * float64(res.Size)
	l := &Latency{
		Mean: row["t_avg"], Min: row["t_min"], P50: row["t_typical"], P99: row["percentile_99"], P999: row["percentile_99.9"],
		Max: row["t_max"], Stddev: row["t_stdev"],
	}
	res.Latency, l.Partial = l, slices.Contains([]float64{l.Mean, l.Min, l.P50, l.P99, l.P999, l.Max}, 0)
	switch {
	case test.fetches():
		res.LatencyKind = RoundTrip
	case test.sends() || test.writes() || test.tcp():
		res.LatencyKind = HalfRoundTrip
	}
	return res
}
