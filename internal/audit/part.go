package audit

import (
	"time"

	"github.com/go-json-experiment/json"
)

// PartType is the "typ" of a signed Part.
const PartType = "hopguard-part+jwt"

// A Part says where an export starts that is not of the whole log. It is signed, or
// anyone could cut the first records off an export and call the rest a part.
type Part struct {
	Since time.Time `json:"since"`
	Block int64     `json:"block"` // the first
	// After has, by writer, the last record that is left out.
	After map[int64]Cut `json:"after"`
}

// A Cut is a record's number in its chain, and the chain's hash there.
type Cut struct {
	Seq  int64 `json:"seq"`
	Hash Hash  `json:"hash"`
}

// Sign returns p as a compact JWS.
func (p *Part) Sign(s Signer) (string, error) {
	payload, err := json.Marshal(p, json.Deterministic(true))
	if err != nil {
		return "", err
	}
	return s.Sign(PartType, payload)
}

// LeavesOut reports whether a record of one of the part's blocks comes before the part.
func (p *Part) LeavesOut(at Position) bool { return at.Seq() <= p.After[at.Writer()].Seq }

// trim returns as much of a block's spans as is in the part.
func (p *Part) trim(spans []Span) (kept []Span) {
	for _, s := range spans {
		if cut := p.After[s.Writer]; cut.Seq > s.After {
			s.After, s.Start = cut.Seq, cut.Hash
		}
		if s.After < s.Last {
			kept = append(kept, s)
		}
	}
	return kept
}
