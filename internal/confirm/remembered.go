package confirm

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
)

// This file is the page on which users see and forget what they chose always to allow.

const rememberedPath = "remembered"

// A Value is a target that can be, or has been, remembered.
type Value struct {
	Kind  string `json:"kind"`
	Value string `json:"value"`
}

type rememberedRow struct {
	Value
	ID, Age string
}

func (s *site) remembered(v visit) error {
	choices, err := s.Holds.Choices(v.Context(), v.user.User)
	if err != nil {
		return err
	}
	rows := []rememberedRow{}
	for _, c := range slices.Backward(choices.Values) {
		rows = append(rows, rememberedRow{Value{kindName(c.Kind), c.Value}, choiceID(c), relative(c.Since, s.Holds.Now())})
	}
	s.render(v.w, http.StatusOK, frame{Title: "Always allowed", Name: v.user.Name, Remembered: &rows})
	return nil
}

// choiceID names a choice in a URL, where its value would end up in logs.
func choiceID(c approvals.Choice) string {
	sum := sha256.Sum256([]byte(c.Kind + " " + c.Value + " " + c.Since.UTC().Format(time.RFC3339Nano)))
	return hex.EncodeToString(sum[:16])
}

func (s *site) forget(v visit) error {
	choices, err := s.Holds.Choices(v.Context(), v.user.User)
	if err != nil {
		return err
	}
	if _, err := s.Holds.Forget(v.Context(), choices, func(c approvals.Choice) bool { return choiceID(c) == v.PathValue("choice") }, v.user.Name); err != nil {
		return err
	}
	http.Redirect(v.w, v.Request, s.base+rememberedPath, http.StatusSeeOther)
	return nil
}
