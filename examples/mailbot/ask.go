package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
)

// ask is the front end: it sends what the user typed, and prints the reply.
func ask(ctx context.Context, url, question string) error {
	card, err := agentcard.DefaultResolver.Resolve(ctx, url)
	if err != nil {
		return err
	}
	client, err := a2aclient.NewFromCard(ctx, card)
	if err != nil {
		return err
	}
	headers := a2aclient.ServiceParams{}
	if token := os.Getenv("TOKEN"); token != "" {
		headers.Append("Authorization", "Bearer "+token)
	}
	if key := os.Getenv("CHAT_KEY"); key != "" {
		headers.Append("X-API-Key", key)
	}
	message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(question))
	answer, err := client.SendMessage(a2aclient.AttachServiceParams(ctx, headers), &a2a.SendMessageRequest{Message: message})
	if err != nil {
		return err
	}
	task, ok := answer.(*a2a.Task)
	if !ok || task.Status.Message == nil {
		return errors.New("the answer is not a task with a message")
	}
	fmt.Println(text(task.Status.Message))
	return nil
}

func text(message *a2a.Message) string {
	var texts []string
	for _, part := range message.Parts {
		texts = append(texts, strings.TrimSpace(part.Text()))
	}
	return strings.Join(texts, "\n")
}
