package host

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// A Finding is the outcome of one check.
type Finding struct {
	Topic   Topic  `json:"topic"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"` // set unless Level is OK
}

// A Topic is what a [Finding] is about.
type Topic string

// The topics.
const (
	TopicDevice     Topic = "device"   // there is none
	TopicNodes      Topic = "nodes"    // /dev/infiniband
	TopicProvider   Topic = "provider" // libibverbs' library for a driver
	TopicMemlock    Topic = "memlock"
	TopicPort       Topic = "port"
	TopicRoCEMode   Topic = "roce-mode"
	TopicIPoIB      Topic = "ipoib"
	TopicPortMapper Topic = "iwpmd"
)

// A Level says how much a [Finding] matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Note    Level = "note"    // nothing is wrong
	Warning Level = "warning" // some uses will fail
	Broken  Level = "broken"  // a device cannot be used
)

// An exam is one run of the checks.
type exam struct {
	*Machine
	devices  []Device
	findings []Finding
}

func (e *exam) add(topic Topic, level Level, fix, format string, args ...any) {
	e.findings = append(e.findings, Finding{topic, level, fmt.Sprintf(format, args...), fix})
}

// ports yields every port of every device.
func (e *exam) ports(yield func(*Device, *Port) bool) {
	for i := range e.devices {
		d := &e.devices[i]
		for j := range d.Ports {
			if !yield(d, &d.Ports[j]) {
				return
			}
		}
	}
}

func (e *exam) anyPort(match func(*Port) bool) bool {
	for _, p := range e.ports {
		if match(p) {
			return true
		}
	}
	return false
}

// Diagnose runs every check.
func (m *Machine) Diagnose() []Finding {
	e := &exam{Machine: m, devices: m.Devices()}
	if len(e.devices) == 0 {
		e.noDevice()
	} else {
		e.checkPorts()
		e.checkNodes()
		e.checkProviders()
		e.checkMemlock()
	}
	e.checkRoCEMode()
	e.checkIPoIB()
	e.checkPortMapper()
	return e.findings
}

// Explain adds to err what is amiss on this host under the topics, each with
// its fix. It returns err itself if that is nil or nothing is amiss.
func Explain(err error, topics ...Topic) error { return Local().explain(err, topics) }

func (m *Machine) explain(err error, topics []Topic) error {
	if err == nil {
		return nil
	}
	for _, f := range m.Diagnose() {
		if f.Level != OK && slices.Contains(topics, f.Topic) {
			err = fmt.Errorf("%w; %s (fix: %s)", err, f.Message, f.Fix)
		}
	}
	return err
}

func (e *exam) noDevice() {
	switch {
	case e.live && runtime.GOOS != "linux":
		e.add(TopicDevice, Note, "use the emulator here, and Linux for real devices",
			"no RDMA device: only Linux's are supported")
	case e.notCopied("sys"):
		e.add(TopicDevice, Warning, "name the folder that holds the copies of sys, dev and etc",
			"no RDMA device: the copy has no sys folder")
	default:
		e.add(TopicDevice, Note, `the emulator needs none, and runs RoCE programs with --fabric roce; `+
			`to add software iWARP, run "sudo modprobe siw" and `+
			`"sudo rdma link add siw0 type siw netdev INTERFACE"; for an adapter, load its RDMA driver`, "no RDMA device")
	}
}

func (e *exam) checkPorts() {
	// A spare port with no cable is common, and harmless while another works.
	level := Broken
	if e.anyPort(func(p *Port) bool { return p.State == Active }) {
		level = Warning
	}
	for _, d := range e.devices {
		if len(d.Ports) == 0 {
			e.add(TopicPort, level, "look for its driver's errors with dmesg", "%s has no ports", d.Name)
		}
	}
	for d, p := range e.ports {
		name, ib := fmt.Sprintf("%s port %d", d.Name, p.Number), p.Is(verbs.InfiniBand)
		switch {
		case p.State == Active:
			on := ""
			if p.Interface != "" {
				on = " on " + p.Interface
			}
			e.add(TopicPort, OK, "", "%s is active: %s%s", name, p.Transport, on)
		case p.State == unknownState:
			e.add(TopicPort, Note, `see what "rdma link" or "ibv_devinfo" says of it`, "%s was not checked: its state cannot be read", name)
		case ib && (p.State == "INIT" || p.State == "ARMED"):
			e.add(TopicPort, level, `start one on a switch or on any host of the fabric: "sudo systemctl start opensm"`,
				"%s has a link but is in state %s: no subnet manager has configured it", name, p.State)
		case p.PhysicalState == "Polling":
			e.add(TopicPort, level, "check the cable, and that the port at its other end is on and of the same kind",
				"%s is down and polling: it hears nothing from the other end", name)
		case ib:
			e.add(TopicPort, level, fmt.Sprintf(`check the cable, and enable the port: "sudo ibportstate -C %s -P %d -D 0 %[2]d enable"`,
				d.Name, p.Number), "%s is down (%s)", name, states(p))
		default:
			e.add(TopicPort, level, fmt.Sprintf(`run "sudo ip link set %s up", and check the cable`, cmp.Or(p.Interface, "INTERFACE")),
				"%s is down (%s)", name, states(p))
		}
	}
}

func states(p *Port) string { return strings.TrimSuffix(p.State+", "+p.PhysicalState, ", ") }
