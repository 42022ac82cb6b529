package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/verbs"
)

// emulatorMTU is what the emulator's port reports to C programs.
const emulatorMTU = 1024

// A jsonObject is written as perftest writes one, with a key to each line, since
// scripts grep it as often as they parse it.
type jsonObject []string

func (o *jsonObject) add(key, format string, value any) {
	*o = append(*o, fmt.Sprintf("%q: "+format, key, value))
}

func (o *jsonObject) addText(key, text string) {
	quoted, _ := json.Marshal(text) // a string always encodes
	o.add(key, "%s", quoted)
}

func (o jsonObject) String() string { return "{\n" + strings.Join(o, ",\n") + "\n}" }

// writeOutJSON writes the file of --out_json: perftest's two objects, and then the
// whole report, where bench.ReadReports looks for it.
func (r *suiteRun) writeOutJSON(w io.Writer) error {
	whole, err := json.Marshal(r.report)
	if err != nil {
		return err
	}
	var file jsonObject
	file.add("test_info", "%v", r.testInfo())
	file.add("results", "%v", r.lastRow())
	file.add("iwarp", "%s", whole)
	_, err = fmt.Fprintln(w, file)
	return err
}

func (r *suiteRun) testInfo() (o jsonObject) {
	s, transport := r.setup.Suite, r.setup.Device.Transport
	o.addText("test", strings.ReplaceAll(r.stockTitle(), " ", "_"))
	if r.tcp() {
		return o
	}
	if s.Events {
		o.addText("Test with events", "Using_"+r.setup.Device.Name+"_comp0")
	}
	o.addText("Dual_port", "OFF")
	o.addText("Device", r.setup.Device.Name)
	o.add("Number_of_qps", "%d", s.QPs)
	o.addText("Transport_type", map[bool]string{true: "IW", false: "IB"}[transport == verbs.IWARP])
	o.addText("Connection_type", r.qpType())
	o.addText("Using_SRQ", onOff(s.SRQ))
	o.addText("PCIe_relax_order", "OFF")
	o.addText("ibv_wr_API", "OFF")
	o.add("TX_depth", "%d", s.TxDepth)
	if s.PostList > 1 {
		o.add("Post_List", "%d", s.PostList)
	}
	if s.RxDepth > 1 {
		o.add("RX_depth", "%d", s.RxDepth)
	}
	if !r.test.Latency() {
		o.add("CQ_Moderation", "%d", s.SignalEvery)
	}
	if r.setup.MTU > 0 {
		o.add("Mtu", "%d", r.setup.MTU)
	} else if r.report.Backend == "emul" { // rdma_cm does not tell an adapter's
		o.add("Mtu", "%d", emulatorMTU)
	}
	o.addText("Link_type", map[bool]string{true: "IB", false: "Ethernet"}[transport == verbs.InfiniBand])
	if !s.Path.UseCM {
		o.add("GID_index", "%d", r.setup.GID.Index)
	} else if s.Path.GIDIndex != nil {
		o.add("GID_index", "%d", *s.Path.GIDIndex)
	}
	if r.has("outs") {
		o.add("Outstand_reads", "%d", r.setup.Info.ORD)
	} else {
		o.add("Max_inline_data", "%d", s.Inline)
	}
	o.addText("rdma_cm_QPs", onOff(s.Path.UseCM))
	o.addText("Use_ROCm_memory", "OFF")
	o.addText("Use_MUSA_memory", "OFF")
	o.addText("Data_ex_method", map[bool]string{true: "rdma_cm", false: "Ethernet"}[s.Path.UseCM])
	if r.link.tos != 0 {
		o.add("TOS", "%d", r.link.tos)
	}
	return o
}

// stockTitle is the test's name in perftest's words.
func (r *suiteRun) stockTitle() string {
	s := r.setup.Suite
	verb, kind, _ := strings.Cut(r.title, " ")
	if s.WriteImm || s.SendImm {
		verb += "_imm"
	}
	words := []string{verb}
	if r.has("atomic_type") {
		words = append(words, map[bool]string{true: "CMP_AND_SWAP", false: "FETCH_AND_ADD"}[s.CmpSwap])
	}
	if s.Bidirectional {
		words = append(words, "Bidirectional")
	}
	if s.PostList > 1 {
		words = append(words, "Post List")
	}
	return strings.Join(append(words, kind), " ")
}

// lastRow is all that perftest's file keeps of a sweep.
func (r *suiteRun) lastRow() (o jsonObject) {
	if len(r.report.Results) == 0 {
		return nil
	}
	res := r.report.Results[len(r.report.Results)-1]
	o.add("MsgSize", "%d", res.Size)
	o.add("n_iterations", "%d", res.Iterations)
	switch l := r.inTimeUnit(res.Latency); {
	case !r.test.Latency():
		format := "%.2f"
		if r.slow(res) {
			format = "%.6f"
		}
		o.add("BW_peak", format, res.PeakBytesPerSecond/r.unit())
		o.add("BW_average", format, res.BytesPerSecond/r.unit())
		o.add("MsgRate", "%.6f", res.MessagesPerSecond/1e6)
	case l == nil:
		return o
	case r.suite.Duration > 0:
		o.add("t_avg", "%.2f", l.Mean)
		o.add("tps_average", "%.2f", res.MessagesPerSecond)
	default:
		figures := []float64{l.Min, l.Max, l.P50, l.Mean, l.Stddev, l.P99, l.P999}
		for i, key := range strings.Fields("t_min t_max t_typical t_avg t_stdev percentile_99 percentile_99.9") {
			o.add(key, "%.2f", figures[i])
		}
	}
	if r.cpuColumn {
		o.add("CPU_util", "%.2f", r.cpuShare(res))
	}
	if key := map[string]string{"bandwidth": "bw_avg", "message_rate": "msgRate_avg", "latency": "avg_lat"}[r.only]; key != "" {
		o.add(key, "%f", r.oneFigure(res))
	}
	return o
}

// cpuShare is in percent of all processors, as perftest's is.
func (r *suiteRun) cpuShare(res bench.Result) float64 {
	return res.CPUPercent / float64(r.report.Host.CPUs)
}
