package api

// MaxTransfers is the most files that status lists for one source or destination.
const MaxTransfers = 50

// The states of a Transfer.
const (
	TransferWaiting   = "waiting"   // no part of the file has been read yet
	TransferSending   = "sending"   // some parts have not been sent yet
	TransferSent      = "sent"      // every part has been sent, but some destination or site lacks the file
	TransferReceiving = "receiving" // the sink has some of the parts
	TransferStuck     = "stuck"     // the file cannot go on for now, and Cause says why
)

// A Transfer is the progress of one file, at a folder that is a source or at a folder that is a sink.
type Transfer struct {
	// Either Source or Destination is set. It names the folder's source or destination in the config.
	Source      string `json:"source,omitempty"`
	Destination string `json:"destination,omitempty"`
	Origin      string `json:"origin,omitempty"` // the node that sends the file; set only at a destination
	File        string `json:"file"`
	State       string `json:"state"`
	Cause       string `json:"cause,omitempty"` // why the file waits or is stuck, and what to do

	Bytes int64 `json:"bytes"` // the file's size; zero if the sender has not said it yet
	// DoneBytes is, at a source, how many bytes the fastest destination or site has taken. At a destination, it is how
	// many bytes have arrived.
	DoneBytes int64 `json:"done_bytes"`
}
