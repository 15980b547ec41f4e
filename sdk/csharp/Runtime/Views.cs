using System;
using System.Collections.Generic;
using System.Linq;

namespace Tidings
{
    /// <summary>Outgoing and Incoming are requests, from the player and to them.</summary>
    public enum Relation { None, Outgoing, Incoming, Friend, Blocked }

    public sealed class Presence
    {
        internal Presence(TopicCopy copy)
        {
            var status = new KeyView(copy, "status");
            Online = status["online"] == "true";
            LastSeen = status.Number("lastSeen");
            Games = copy.Fields("status")
                .Where(cell => cell.Field.StartsWith("game:", StringComparison.Ordinal))
                .ToDictionary(cell => KeyView.IdIn(cell.Field), cell => cell.Value.Split(','));
        }

        public bool Online { get; }

        /// <summary>The games that they are in, each with their devices.</summary>
        public IReadOnlyDictionary<string, string[]> Games { get; }

        /// <summary>While offline: when they left, in microseconds since 1970.</summary>
        public long? LastSeen { get; }
    }

    public sealed class Team
    {
        internal Team(TopicCopy copy, IEnumerable<KeyView> members)
        {
            var info = new KeyView(copy, "info");
            Id = KeyView.IdIn(copy.Topic);
            Name = info["name"] ?? "";
            Size = (int)(info.Number("size") ?? 0);
            Open = info["open"] == "true";
            Members = members.ToDictionary(row => KeyView.IdIn(row.Key), row => new Teammate(row));
        }

        public string Id { get; }
        public string Name { get; }
        public int Size { get; }
        public bool Open { get; }
        public IReadOnlyDictionary<string, Teammate> Members { get; }
    }

    public sealed class Teammate
    {
        internal Teammate(KeyView row)
        {
            Leader = row["role"] == "leader";
            Ready = row["ready"] == "true";
        }

        public bool Leader { get; }
        public bool Ready { get; }
    }

    /// <summary>A notification, an invitation or a personal promotion.</summary>
    public sealed class Notice
    {
        internal Notice(KeyView row)
        {
            Key = row.Key;
            Kind = row["kind"];
            Body = row["body"] ?? "";
            Group = row["group"];
            Name = row["name"];
            From = row["from"];
        }

        public string Key { get; }
        public string Kind { get; }
        public string Body { get; }

        /// <summary>Of an invitation: the team or room. Name is its name, and From the sender.</summary>
        public string Group { get; }

        public string Name { get; }
        public string From { get; }
    }

    public sealed class Conversation
    {
        internal Conversation(KeyView row)
        {
            Room = KeyView.IdIn(row.Key);
            With = row["with"];
            Read = row["read"];
        }

        public string Room { get; }

        /// <summary>The other player, if it is a direct conversation.</summary>
        public string With { get; }

        /// <summary>The key of the last message that was marked as read.</summary>
        public string Read { get; }
    }

    public sealed class Message
    {
        internal Message(KeyView row)
        {
            Key = row.Key;
            Author = row["author"] ?? "";
            Text = row["text"];
            Edited = row["editedAt"] != null;
        }

        /// <summary>It sorts by time.</summary>
        public string Key { get; }

        /// <summary>Empty for a backend's own.</summary>
        public string Author { get; }

        public string Text { get; }
        public bool Edited { get; }
    }

    public sealed class History
    {
        internal History(IReadOnlyList<Message> messages, string next)
        {
            Messages = messages;
            Next = next;
        }

        /// <summary>Newest first. There may be none although older pages follow.</summary>
        public IReadOnlyList<Message> Messages { get; }

        /// <summary>The "before" of the next page, or null on the last.</summary>
        public string Next { get; }
    }
}
