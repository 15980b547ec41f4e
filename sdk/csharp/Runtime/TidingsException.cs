using System;

namespace Tidings
{
    /// <summary>What the caller should do next. The protocol's manual explains each.</summary>
    public enum ErrorCode
    {
        Internal,
        InvalidArgument,
        Unauthenticated,
        TokenExpired,
        PermissionDenied,
        NotFound,
        LimitExceeded,
        Unavailable,
        Conflict,
        RateLimited,
    }

    public sealed class TidingsException : Exception
    {
        public TidingsException(ErrorCode code, string message, bool maybeStored = false) : base(message)
        {
            Code = code;
            MaybeStored = maybeStored;
        }

        public ErrorCode Code { get; }

        /// <summary>For a post: the reply was lost, or the server could not tell.</summary>
        public bool MaybeStored { get; }

        /// <summary>Whether the same request may succeed later.</summary>
        public bool IsRetryable => Code == ErrorCode.Unavailable || Code == ErrorCode.Internal;

        internal bool MayPass => IsRetryable || Code == ErrorCode.RateLimited;

        internal static TidingsException Read(Json error) =>
            new TidingsException(error["code"].As<ErrorCode>(), error["message"].Text ?? error["reason"].Text ?? "");

        internal static TidingsException Unavailable(string message) =>
            new TidingsException(ErrorCode.Unavailable, message);

        internal static TidingsException Invalid(string message) =>
            new TidingsException(ErrorCode.InvalidArgument, message);
    }
}
